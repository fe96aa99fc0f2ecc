from fairseq_advreg_tools.cli.main import main

main()
