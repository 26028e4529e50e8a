import pytest
from data_fixtures import (
    IMAGE_COUNT,
    PET_LABELS,
    SPLIT_NAMES,
    assert_source_splits_preserved,
    get_labels,
    get_source_split,
    load_source,
    write_file,
    write_images,
)


@pytest.mark.parametrize("is_kaggle_layout", [False, True])
def test_celeba_attributes_splits_and_identities_are_read(source_directory, is_kaggle_layout):
    signs = {i: (2 * (i % 2) - 1, 1 if i % 4 in (0, 3) else -1) for i in PET_LABELS}
    split_codes = {i: SPLIT_NAMES.index(get_source_split(i)) for i in PET_LABELS}
    if is_kaggle_layout:
        write_images(source_directory, lambda i: f"img_align_celeba/img_align_celeba/{i:06}.png")
        rows = "".join(f"{i:06}.png,{male},{smiling}\n" for i, (male, smiling) in signs.items())
        attributes_path = write_file(source_directory / "list_attr_celeba.csv", "image_id,Male,Smiling\n" + rows)
        rows = "".join(f"{i:06}.png,{code}\n" for i, code in split_codes.items())
        write_file(source_directory / "list_eval_partition.csv", "image_id,partition\n" + rows)
    else:
        write_images(source_directory, lambda i: f"Img/img_align_celeba/{i:06}.png")
        rows = "".join(f"{i:06}.png {male:2} {smiling:2}\r\n" for i, (male, smiling) in signs.items())
        attributes_path = write_file(
            source_directory / "Anno/list_attr_celeba.txt", f"{IMAGE_COUNT}\r\nMale Smiling \r\n{rows}"
        )
        write_file(
            source_directory / "Eval/list_eval_partition.txt",
            "".join(f"{i:06}.png {code}\n" for i, code in split_codes.items()),
        )
    dataset = load_source(source_directory, secret=("Male", "smiling"))
    assert get_labels(dataset, 1) == {i: str(smiling) for i, (_, smiling) in signs.items()}
    assert_source_splits_preserved(dataset)
    assert load_source(attributes_path, secret=("Male", "smiling")).fingerprint == dataset.fingerprint

    write_file(attributes_path.with_name("identity_CelebA.txt"), "".join(f"{i:06}.png {i // 2}\n" for i in PET_LABELS))
    test = load_source(source_directory, secret="Male", group="identity").test
    assert test.groups.tolist() == (test.images[:, 0, 0, 0] // 2).tolist()
