from memplan_cli.main import main

main(prog_name="memplan")
