from onnxfit.cli.supervisor import main

main()
