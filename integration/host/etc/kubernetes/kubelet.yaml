apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
registerWithTaints:
  - {key: nodewright.nvidia.com, value: runtime-required, effect: NoSchedule}
cgroupDriver: systemd
failSwapOn: false
oomScoreAdj: 0
protectKernelDefaults: true
makeIPTablesUtilChains: false
# The disk is the machine's: how full it is must not decide a test.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
# Renewed every 3 s, to match the controller manager's 15 s grace period.
nodeLeaseDurationSeconds: 12
# Tests kill containers on purpose, and must not inherit each other's back-off.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
