from reidsearch.cli import main

main()
