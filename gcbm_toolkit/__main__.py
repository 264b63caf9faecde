from gcbm_toolkit.cli import main

main()
