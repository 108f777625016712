"""Assignment of roles to columns."""

import re

import pytest

from recsys.errors import InputError

CELLS = {"u": "7", "i": "8", "r": "4", "t": "1600000000", "-": "9"}

HEADERS = {
    "UserID,MovieID,Rating,Timestamp": "uirt",
    "User-ID,ISBN,Book-Rating": "uir",
    "reviewerID,asin,reviewerName,helpful,overall,unixReviewTime,reviewTime": "ui--rt-",
    "rating,title,asin,parent_asin,user_id,timestamp": "r-i-ut",
    "Id,ProductId,UserId,ProfileName,Score,Time": "-iu-rt",
    "review_id,user_id,business_id,stars,useful,date": "-uir-t",
    "user_id,anime_id,rating": "uir",
    "Cust_Id,Rating,Date,Movie_Id": "urti",
    "user_id:token,item_id:token,rating:float,timestamp:float": "uirt",
    "uid,iid,r": "uir",
    "USER ID,Movie Title,Movie ID,Rating (1-5),Rated At": "u-irt",
    "userID,jokeID,rating": "uir",
    "user_id,book_id,author,average_rating,rating": "ui--r",
    "Unnamed: 0,index,user,item,score,rating": "--ui-r",
    "USER_ID,ITEM_ID,EVENT_VALUE,TIMESTAMP": "uirt",
    "beer_name,review_time,review_overall,review_profilename,beer_beerid": "-trui",
    "userID,placeID,rating,food_rating,service_rating": "uir--",
    "Benutzer,Film,Bewertung,Datum": "uirt",
    "name,movie,rating": "uir",
}


@pytest.mark.parametrize("header", HEADERS)
def test_known_headings_determine_roles(read_content, list_rows, header):
    ratings = read_content(f"{header}\n{','.join(CELLS[role] for role in HEADERS[header])}\n")
    assert list_rows(ratings) == [("7", "8", 4)]
    assert (ratings.times is not None) == ("t" in HEADERS[header])


@pytest.mark.parametrize(
    "content",
    [
        "who,what,how\n1,2,3\n",
        "user,item,price\n1,2,3\n",
        "user,item,rating,Rating\n1,2,3,4\n",
        "user,song_id,artist_id,rating\n1,2,3,4\n",
        "1,10,1600000000\n2,10,1600000001\n",
        "1,10,1600000000,4\n2,10,1600000001,3\n",
        "4.5,1,10\n3,2,10\n",
        "5,1,10,4\n9,2,10,3\n",
    ],
)
def test_ambiguous_roles_suggest_columns_option(read_content, content):
    with pytest.raises(InputError, match="columns="):
        read_content(content)


@pytest.mark.parametrize("columns", ["who,what,how", " WHO, what ,3", "2,1,3", [2, "what", 3]])
def test_columns_by_name_or_position(read_content, list_rows, columns):
    ratings = read_content("A title\nwhat,who,how,time\n1,2,3,9\n4,5,1,8\n", columns=columns)
    assert list_rows(ratings) == [("2", "1", 3), ("5", "4", 1)]


def test_title_column_is_not_used_as_time(read_content):
    assert read_content("1,2,3,Se7en (1995)\n4,5,1,Up (2009)\n6,5,2,Jaws (1975)\n").times is None


def test_columns_without_a_header(read_content, list_rows):
    ratings = read_content("9,4.5,a,b\n8,3,c,d\n", columns="4,3,2,1")
    assert list_rows(ratings) == [("d", "c", 3), ("b", "a", 4.5)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("user,item", "takes USER,ITEM,RATING"),
        ("user,item,stars", "no column 'stars'"),
        ("0,1,2", "no column '0'"),
        ("1,2,4", "no column '4'"),
        ("user,1,3", "twice"),
        (",,", "no column"),
    ],
)
def test_invalid_columns_option_is_rejected(read_content, columns, message):
    with pytest.raises(InputError, match=message):
        read_content("user,item,rating\n1,2,3\n", columns=columns)


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("user,cheese,rating\n1,2,3\n", "took 'cheese' as the item"),
        ("user,item,rating,release_date\n1,2,3,2001-01-01\n", "'release_date' is not used"),
        ("Club ratings\n1,2,3\n", "above the table"),
        ("5,6,2\nuser,item,rating\n1,2,3\n", "above the header"),
        ("user,item,rating,time\n1,2,3,\n", "'time' is empty"),
    ],
)
def test_assumption_gives_notice(read_content, list_rows, content, notice):
    ratings = read_content(content)
    assert list_rows(ratings) == [("1", "2", 3)]
    assert notice in ratings.notices[0]


@pytest.mark.parametrize("first", ["ann,up,4", "critic,book,4", "ann,up,NA", "u,i,4"])
def test_first_row_of_text_ids_is_not_a_header(read_content, first):
    ratings = read_content(f"{first}\nbob,up,3\ncy,jaws,5\n")
    assert len(ratings) + len(ratings.notices) == 3


@pytest.mark.parametrize(
    "row", ["1,{0},6,{0},4,2020-09-22", "1,{0},6,1600000000,4", "1,{0},4,Drama,1600000000"]
)
def test_further_numeric_column_without_header_is_rejected(read_content, row):
    with pytest.raises(InputError, match="columns="):
        read_content("\n".join(row.format(index) for index in range(1, 9)))


@pytest.mark.parametrize("item", ["B00004TKVY", "0001713353"])
def test_amazon_ids_determine_column_order(read_content, list_rows, item):
    user = "A1C6M8LCIX4M6M"
    for content, assumed in (
        (f"{item},{user},5.0,1112140800", "user = column 2, item = column 1"),
        (f"{user},{item},5.0,1112140800", "user = column 1, item = column 2"),
    ):
        ratings = read_content(content)
        assert list_rows(ratings) == [(user, item, 5)]
        assert ratings.source.assumed_roles == f"{assumed}, rating = column 3, time = column 4"


def test_named_or_stated_roles_are_not_assumed(read_content):
    assert read_content("user,item,rating\n1,2,3\n").source.assumed_roles is None
    assert read_content("1,2,3\n", columns="2,1,3").source.assumed_roles is None


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("user,item,timestamp\n1,2,1600000000\n", {"implicit"}),
        ("user,item,comment\n1,2,nice\n", {"implicit"}),
        ("user,item,plays\n1,2,17\n", {"implicit", "columns"}),
        ("1,2\n3,4\n", {"implicit"}),
        ("title,rating\nUp,4\n", {"user"}),
        ("title,year,rating\nUp,2009,4\n", {"user", "columns"}),
        ("user,rating\nann,4\n", set()),
        ("user,Up,Jaws,Alien\nann,4,5,3\nbob,1,2,3\n", {"layout", "columns"}),
    ],
)
def test_error_suggests_only_applicable_options(read_content, content, expected):
    with pytest.raises(InputError) as error:
        read_content(content)
    assert set(re.findall(r"(\w+)=", str(error.value))) == expected


PERSONAL_EXPORTS = {
    "Letterboxd": (
        "Date,Name,Year,Letterboxd URI,Rating\n2021-01-01,Dune,1984,u,2\n"
        "2021-01-02,Dune,2021,v,4.5\n2021-01-03,Up,2009,w,4\n",
        [("Dune (1984)", 2), ("Dune (2021)", 4.5), ("Up", 4)],
        {},
    ),
    "IMDb": (
        "Const,Your Rating,Date Rated,Title,Title Type,IMDb Rating,Year,Release Date\n"
        "tt0000002,9,2021-01-02,Up,Movie,8.3,2009,2009-05-13\n"
        "tt0000001,6,2021-01-01,Dune,Movie,6.3,1984,1984-12-03\n",
        [("tt0000001", 6), ("tt0000002", 9)],
        {"tt0000001": "Dune", "tt0000002": "Up"},
    ),
    "Goodreads": (
        "Book Id,Title,Author,ISBN,ISBN13,My Rating,Average Rating,Date Read,Date Added\n"
        '11,Emma,Austen,"=""0141439580""","=""""",4,4.05,,2021/01/01\n'
        '12,Ulysses,Joyce,"=""""","=""""",0,3.7,,2021/01/02\n',
        [("11", 4)],
        {"11": "Emma"},
    ),
}


@pytest.mark.parametrize("site", PERSONAL_EXPORTS)
def test_reads_personal_export(read_content, list_rows, site):
    content, expected, titles = PERSONAL_EXPORTS[site]
    with pytest.raises(InputError, match="user='me'"):
        read_content(content)
    ratings = read_content(content, user="me")
    assert (list_rows(ratings), ratings.titles) == ([("me", *row) for row in expected], titles)


def test_user_option_with_stated_columns_or_user_column(read_content, list_rows):
    assert list_rows(read_content("4,Up\n", user=7, columns="2,1")) == [("7", "Up", 4)]
    with pytest.raises(InputError, match="without a user column"):
        read_content("user,item,rating\n1,2,3\n", user="me")
