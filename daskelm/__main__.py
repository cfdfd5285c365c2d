from daskelm._cli.stopping import stoppable


def main() -> None:
    # Ctrl-C may come while the commands are still being imported.
    with stoppable():
        from daskelm._cli.main import main as run_command

        run_command()


if __name__ == "__main__":
    main()
