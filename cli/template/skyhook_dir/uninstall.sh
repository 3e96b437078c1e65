#!/bin/bash
# Runs only if the resource sets uninstall.enabled for this package.
set -euo pipefail

rm -f /var/lib/my-package/installed
