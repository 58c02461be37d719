from fxflow.cli import run_main

run_main()
