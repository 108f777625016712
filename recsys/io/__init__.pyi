from .movielens import fetch_edition as fetch_edition
