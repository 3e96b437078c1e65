#!/bin/bash
# Succeeds if the host is as apply.sh leaves it. With drift checks on, it runs again later.
set -euo pipefail

test -e /var/lib/my-package/installed
