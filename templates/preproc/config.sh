# shellcheck shell=bash
# The numbers are where NVIDIA's scripts keep them.
# shellcheck source=/dev/null
source "$(dirname -- "${BASH_SOURCE[0]}")/../DGX-2_config.sh"
