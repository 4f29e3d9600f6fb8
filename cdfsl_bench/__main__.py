from cdfsl_bench.cli import main

main()
