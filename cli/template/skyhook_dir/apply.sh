#!/bin/bash
# Runs as root on the host, once for each version. It may run twice, so make that harmless.
set -euo pipefail

echo "installing my-package"
install -D -m 644 /dev/null /var/lib/my-package/installed
