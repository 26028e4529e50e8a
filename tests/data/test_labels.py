from data_fixtures import CSV_HEADER, IMAGE_COUNT, load_source, write_file, write_images


def test_labels_that_differ_only_in_case_or_format_are_one_class(source_directory):
    write_images(source_directory)
    spellings = ("Bébé", "10", "be\u0301be\u0301 ", "10.0", "BÉBÉ", "9")
    write_file(
        source_directory / "metadata.csv",
        CSV_HEADER + "".join(f"{i}.png,{spellings[i % 6]}\n" for i in range(IMAGE_COUNT)),
    )
    assert load_source(source_directory).secrets[0].classes == ("9", "10", "BÉBÉ")
