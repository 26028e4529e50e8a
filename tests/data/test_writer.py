from data_fixtures import PET_LABELS, encode_png, get_labels, load_source, write_file


def test_size_and_channel_count_are_inferred_from_the_images(source_directory):
    for i, pet in PET_LABELS.items():
        write_file(source_directory / pet / f"{i}.png", encode_png(i, mode="L"))
    assert load_source(source_directory).image_shape == (1, 6, 5)
    write_file(source_directory / "dog" / "23.png", encode_png(23, size=(9, 7), mode="L"))
    assert load_source(source_directory).image_shape == (1, 64, 64)
    assert load_source(source_directory, size=(4, 8), channels=3).image_shape == (3, 4, 8)
    assert get_labels(load_source(source_directory, size=8)) == PET_LABELS
