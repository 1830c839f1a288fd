"""`python -m runner.support` prints which algorithms, tasks and backends go together."""

from runner.planning.support import table

if __name__ == "__main__":
    print(table())
