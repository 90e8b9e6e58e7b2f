from onnxfit.cli.main import main

main()
