import pytest
from data_fixtures import (
    CSV_HEADER,
    CSV_TABLE,
    IMAGE_COUNT,
    PET_LABELS,
    file_test_settings,
    get_labels,
    load_source,
    write_file,
    write_images,
)
from hypothesis import given
from hypothesis import strategies as st

from funnel.core.errors import InputError


@file_test_settings
@given(
    delimiter=st.sampled_from([",", ";", "\t", "|"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    cell_format=st.sampled_from(["{}", '"{}"', " {} ", ' "{}"']),
    header=st.sampled_from([("file_name", "label"), ("File Name", "LABEL"), ("image_id", "Label")]),
    path_format=st.sampled_from(["img/{}.png", "img\\{}.png", "./img/{}.png", "IMG/{}.PNG", "{}.png", "{}"]),
    title_rows=st.sampled_from([[], [["Our pets"], []]]),
    classes=st.sampled_from([("NA", "None"), ("Bébé", "Männlich x"), ("A", "a"), ("-1", "nan")]),
)
def test_csv_dialects_and_encodings_give_the_same_labels(
    source_directory, delimiter, encoding, newline, cell_format, header, path_format, title_rows, classes
):
    write_images(source_directory)
    rows = [*title_rows, header, *([path_format.format(i), classes[i % 2]] for i in range(IMAGE_COUNT)), [], ["", ""]]
    text = newline.join(delimiter.join(map(cell_format.format, row)) for row in rows)
    dataset = load_source(write_file(source_directory / "pets.csv", text.encode(encoding)))
    assert get_labels(dataset) == {i: classes[i % 2] for i in PET_LABELS}


@pytest.mark.parametrize(
    ("text", "fields", "message"),
    [
        (CSV_TABLE, {"secret": "lable"}, "data.secret: .* no column 'lable'. Did you mean 'label'"),
        (CSV_TABLE, {"group": "patient"}, "data.group: .* no column 'patient'"),
        (CSV_TABLE.replace("dog", "cat"), {}, "'label' is 'cat' for every image"),
        (CSV_TABLE.replace("/3.png,dog", "/3.png,emu"), {}, "class 'emu' of 'label' has 1 image"),
        (CSV_TABLE.replace("/3.png,dog", "/3.png,"), {}, "line 5.*the column 'label' is empty"),
        (CSV_TABLE.replace("/3.png,dog", "/3.png,a,b"), {}, "line 5: 3 values for 2 columns"),
        (CSV_TABLE.replace("img/3.png", "old/3.png"), {}, "line 5: the image 'old/3.png' is not in"),
        (CSV_TABLE.replace("img/3.png", ""), {}, "line 5: the file name is empty"),
        (CSV_TABLE.replace("/3.png", "/1.png"), {}, r"line 5: .*1.png is already listed .*line 3"),
        (CSV_TABLE.replace("label", "label,Label"), {}, "two columns called 'Label'"),
        (CSV_TABLE.replace("label", "split"), {}, "line 2: the split 'cat' is unknown"),
        (CSV_TABLE.replace("file_name", "picture").replace(".png", "x"), {}, "no column names the images"),
        (CSV_TABLE.replace("/3.png,dog", '/3.png,"dog'), {}, "line 5: invalid quoting"),
        (CSV_HEADER, {}, "contains no images"),
        ("", {}, "no column names the images"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_table_is_rejected(source_directory, text, fields, message):
    write_images(source_directory)
    write_file(source_directory / "metadata.csv", text)
    with pytest.raises(InputError, match=message):
        load_source(source_directory, **fields)
