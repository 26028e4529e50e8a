from data_fixtures import get_labels, load_source, write_images
from PIL import Image

from funnel.data.contact_sheet import write_contact_sheet


def test_contact_sheet_has_a_row_for_each_class(source_directory):
    write_images(source_directory, lambda i: f"{('$x^$ {0}', '猫' * 60)[i % 2]}/{i}.png")
    dataset = load_source(source_directory)
    write_contact_sheet(dataset, source_directory.parent / "sheet.png")
    with Image.open(source_directory.parent / "sheet.png") as sheet:
        first_image_ids = [sheet.getpixel((sheet.width - 680 + 10, y))[0] for y in (36, 104)]
        assert sheet.height == 140
    assert [get_labels(dataset)[value] for value in first_image_ids] == list(dataset.secrets[0].classes)
