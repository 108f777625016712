"""`recsys fetch`: download a MovieLens edition."""

from typing import Annotated

from typer import Argument

from recsys.cli.terminal import print_notice, print_table, show_progress_bar
from recsys.io import movielens

NameArgument = Annotated[
    str | None, Argument(metavar="[NAME]", help="An edition, such as ml-100k. Default: list them.")
]


def run_fetch(name: NameArgument = None) -> None:
    """Download a MovieLens edition, so that its name can be passed as FILE."""
    if name is None:
        rows = [
            (edition.name, edition.description, "yes" if edition.fetched else "no")
            for edition in movielens.EDITIONS.values()
        ]
        print_table(["name", "contents", "fetched"], rows)
        return
    movielens.find_edition(name)
    print_notice(movielens.TERMS)
    with show_progress_bar() as progress:
        path = movielens.fetch_edition(name, progress)
    print(path)
    print_notice(f"Now try: recsys replay {name}")
