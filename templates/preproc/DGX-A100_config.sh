# shellcheck shell=bash
# Whatever DGX_VERSION says, the numbers are those planned for this machine.
# shellcheck source=/dev/null
source "$(dirname -- "${BASH_SOURCE[0]}")/DGX-2_config.sh"
