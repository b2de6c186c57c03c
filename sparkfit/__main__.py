from sparkfit.cli import main

main()
