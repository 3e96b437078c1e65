#!/bin/bash
# Succeeds if the host is as uninstall.sh leaves it.
set -euo pipefail

test ! -e /var/lib/my-package/installed
