"""What spark-submit runs. The code is in sparkfit.zip, so no host needs sparkfit installed."""

import sys

from sparkfit.preprocess.application import main

sys.exit(main())
