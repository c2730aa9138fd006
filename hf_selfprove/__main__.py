from hf_selfprove.cli.app import main

main()
