import pytest

from runner import UserError
from runner.data.label_mapping import map_labels
from runner.tasks.zero_shot_classification.reader import read_classes

DESCRIBED = {"billing": "invoices, refunds: and fees", "Lost card": None, "delivery": "a parcel"}


@pytest.fixture
def read(configure, tmp_path):
    def read_(text, name="classes.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_classes(configure(f"data.classes={tmp_path / name}").data)

    return read_


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "billing: invoices, refunds: and fees\nLost card\ndelivery: a parcel"),
        ("a.txt", "\n- billing - invoices, refunds: and fees\r\n\r\n"
                  "- Lost  card \r\n- delivery - a parcel"),
        ("a.txt", "# Ours\nbilling | invoices, refunds: and fees\nLost card\ndelivery|a parcel\n"),
        ("a.tsv", "billing\tinvoices, refunds: and fees\nLost card\t\ndelivery\ta parcel\n\t\n"),
        ("a.csv", 'billing,"invoices, refunds: and fees"\nLost card,\ndelivery,a parcel\n,\n'),
        ("a.csv", 'Our classes\nName;Description\n"billing";"invoices, refunds: and fees"\n'
                  '"Lost card";""\ndelivery;a parcel'),
        ("a.csv", 'description,name\n"invoices, refunds: and fees",billing\n,Lost card\n'
                  "a parcel,delivery"),
        ("a.csv", 'id,name,description,remarks\n0,billing,"invoices,\nrefunds: and fees",new\n'
                  "1,Lost card,,\n2,delivery,a parcel,old"),
        ("a.json", '{"billing": "invoices, refunds: and fees", '
                   '"Lost card": null, "delivery": "a parcel"}'),
    ],
)  # fmt: skip
def test_each_way_to_write_descriptions_gives_the_same_classes(read, name, text):
    assert list(read(text, name).items()) == list(DESCRIBED.items())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_names_alone_keep_their_marks(read, encoding):
    names = ["café", "LOC:city", "Sci/Tech", "e-mail"]
    assert read("\n".join(["Label", *names]), encoding=encoding) == dict.fromkeys(names)


def test_a_tables_header_is_never_a_class(read):
    assert read("id,name\n0,billing\n1,returns", "a.csv") == {"billing": None, "returns": None}
    assert read("label,name\n0,billing\n1,returns", "a.csv") == {"0": "billing", "1": "returns"}
    with pytest.raises(UserError, match="the column 'owner'"):
        read("name,owner\nbilling,finance\nreturns,depot", "a.csv")


def test_a_colon_keeps_a_comma_in_its_name(read):
    assert read("science, technology:\nsports\n") == {"science, technology": None, "sports": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("billing\n", "has 1 class"),
        ("billing, delivery, refunds\n", "has 1 class"),
        ("billing\nBilling\n", "twice"),
        ("0\n1\n", "Describe it"),
        ("a: money\nb: Money\n", "the same description"),
        ("science, technology\nsports\n", "Put a colon after each name"),
        ("\n".join(f"class{number}" for number in range(1001)), "from 2 to 1,000"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unclear_file_is_refused(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_a_label_fits_a_class_whose_words_are_joined_otherwise():
    mapping = map_labels(["card_arrival", "top up"], ["Top_up", "card arrival"], None)
    assert (mapping.fits_head, mapping.indices) == (True, {"card_arrival": 1, "top up": 0})
