-- Argo CD's health check for NodeWright and Skyhook resources. See docs/rollouts.md.
local status = obj.status
if status == nil or status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "the controller has not seen this spec yet"}
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "True" or condition.type == "Ready" then
    conditions[condition.type] = condition
  end
end
local message = conditions.Ready and conditions.Ready.message or ""

if status.status == "paused" or status.status == "disabled" then
  return {status = "Suspended", message = message}
end
-- None of these ends by waiting.
for _, kind in ipairs({"DependencyGraphInvalid", "PackageInvalid", "SpecUnreadable", "RevisionNotStored", "DeploymentPolicyNotFound"}) do
  if conditions[kind] then
    return {status = "Degraded", message = conditions[kind].message}
  end
end
if conditions.Blocked and conditions.Blocked.reason == "RolloutStopped" then
  return {status = "Degraded", message = conditions.Blocked.message}
end

local by_status = {complete = "Healthy", erroring = "Degraded"}
return {status = by_status[status.status] or "Progressing", message = message}
