from glie.cli import program

program()
