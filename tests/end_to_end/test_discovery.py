"""Discovery goes by flags, then tables, then folders. It names all that it leaves unused."""

import json
import unicodedata

import pytest

from image_data import check, write
from jobs import metrics, mpirun, train
from readings import CLASSES, Photos, read

JOB = {"model": "mlp", "batch_size": 4, "num_epochs": 1}


@pytest.fixture
def photos(tmp_path):
    return Photos(tmp_path / "data")


def test_a_table_outranks_the_folders_that_store_its_images(photos):
    photos.table(
        "train.csv", "path,label", "{path},{label}", photos.fill("train/day{site}/{i}.png")
    )
    photos.fill("val/day{site}/{i}.png", split=None)
    assert "val is ignored" in photos.assert_true_reading()
    log = train(JOB | {"data_dir": photos.folder}).stderr
    assert f"6 images from {photos.folder}/train, with labels from the column 'label' of" in log


def test_a_table_that_contradicts_the_folders_is_refused_until_a_flag_chooses(photos):
    samples = photos.fill("{label}/{i}.png")
    wrong = [samples[0] | {"label": "owl"}, *samples[1:]]
    photos.table("labels.csv", "path,label", "{path},{label}", wrong)
    log = photos.refusal()
    assert "fox/0.png is 'owl' in the table and 'fox' in the names of the folders" in log
    assert "labels.csv is ignored" in photos.assert_true_reading(label_from="folder")
    labels = [label for _, label in photos.read(label_from="table")[0].values()]
    assert sorted(labels) == ["fox", "hare", "hare", "owl", "owl", "owl"]


def test_two_tables_that_disagree_are_refused_until_a_flag_chooses(photos):
    samples = photos.fill("all/{i}.png")
    right = photos.table("train_v2.csv", "path,label", "{path},{label}", samples)
    photos.table(
        "train.csv", "path,label", "{path},{label}", [samples[0] | {"label": "owl"}, *samples[1:]]
    )
    assert "all/0.png is 'owl' in" in photos.refusal()
    photos.assert_true_reading(train_data=right)


def test_a_table_with_stale_paths_is_an_error_whose_advice_works(photos):
    photos.table(
        "train.csv", "path,label", "/gone/set/{path},{label}", photos.fill("d{site}/{i}.png")
    )
    assert f"--image_root={photos.folder}" in photos.refusal().replace("'", "")
    photos.assert_true_reading(image_root=photos.folder)


def test_ids_that_fit_two_folders_are_refused(photos):
    samples = photos.fill("large/{i}.png")
    photos.fill("small/{i}.png", split=None)
    photos.table("train.csv", "id,label", "{i},{label}", samples)
    assert "both in" in photos.refusal()
    assert "small is ignored" in photos.assert_true_reading(image_root=photos.folder / "large")


@pytest.mark.parametrize(
    "pattern", ["train/n{i}.JPG", "part_{site}/n{i}.Png", "a/b/{label}/n{i}.jpg"]
)
def test_ids_are_found_in_any_folder_with_any_extension(photos, pattern):
    photos.table("train.csv", "case,image_id,label", "{site},n{i},{label}", photos.fill(pattern))
    photos.assert_true_reading()


def test_the_label_tells_apart_files_of_one_name_in_class_folders(photos):
    for label in CLASSES:
        photos.add(f"train/{label}/1.png", label)
    photos.table("train.csv", "file,label", "1.png,{label}", [{"label": name} for name in CLASSES])
    photos.assert_true_reading()


def test_one_hot_columns_and_json_lines(photos):
    for split, word in (("train", "train"), ("val", "valid")):
        samples = photos.fill(word + "/{i}.png", split=split)
        for sample in samples:
            sample["marks"] = ",".join(str(float(name == sample["label"])) for name in CLASSES)
        table = photos.table(
            f"{word}/_classes.csv", "filename," + ",".join(CLASSES), "{i}.png,{marks}", samples
        )
        photos.assert_true_reading()
        table.unlink()
        rows = [json.dumps({"file_name": f"{s['i']}.png", "label": s["label"]}) for s in samples]
        write(photos.folder / word / "metadata.jsonl", "\n".join(rows))
        photos.assert_true_reading()
    write(photos.folder / "valid/metadata.jsonl", "\n".join([*rows, "{broken"]))
    assert "at line 7 is not a JSON object" in check(photos.folder, status=2)[1]


def test_one_hot_marks_may_be_any_spelling_of_a_number_and_one_may_be_spoilt(photos):
    samples = photos.fill("train/{i}.png", 12)
    for sample in samples:
        sample["marks"] = ",".join(f"{name == sample['label']:.18e}" for name in CLASSES)
    header = "filename," + ",".join(CLASSES)
    photos.table("train.csv", header, "{i}.png,{marks}", samples)
    photos.assert_true_reading()
    samples[0]["marks"] = "1,0,0?"
    photos.table("train.csv", header, "{i}.png,{marks}", samples)
    classes, output = check(photos.folder, status=2)
    assert [name for name, *_ in classes] == CLASSES and "Bad records: 1" in output


def test_lists_divide_class_folders_or_a_table_into_splits(photos):
    training = photos.fill("images/{label}/t {i}.png")
    photos.table(
        "meta/test.txt",
        "",
        "{label}/v{i}",
        validation := photos.fill("images/{label}/v{i}.png", split="val"),
    )
    photos.assert_true_reading()
    photos.table("meta/train.txt", "", "{label}/t {i}.png", training)
    photos.add("images/fox/spare.png")
    assert "skipping 1 image that no split includes" in photos.assert_true_reading()
    photos.table("labels.csv", "path,label", "{path},{label}", training + validation)
    photos.assert_true_reading()


def test_a_validation_table_takes_its_images_out_of_an_undivided_one(photos):
    training, validation = photos.fill("all/t{i}.png"), photos.fill("all/v{i}.png", split="val")
    photos.table("labels.csv", "path,label", "{path},{label}", training + validation)
    photos.table("val.csv", "path,label", "{path},{label}", validation)
    photos.assert_true_reading()


def test_a_table_with_no_splits_takes_them_from_its_folders(photos):
    samples = photos.fill("train/{i}.png") + photos.fill("test/{i}.png", split="val")
    photos.table("labels.csv", "path,label", "{path},{label}", samples)
    photos.assert_true_reading()


def test_columns_that_look_like_splits_are_used_or_named(photos):
    samples = [s | {"held": False} for s in photos.fill("all/t{i}.png")]
    samples += [s | {"held": True} for s in photos.fill("all/v{i}.png", 3, "val")]
    photos.table("labels.csv", "name,label,is_valid,fold", "{path},{label},{held},{site}", samples)
    assert "the column 'fold', which looks like a split" in photos.assert_true_reading()
    assert {split for split, _ in photos.read(split_column="none")[0].values()} == {"train"}
    assert "A column of splits holds" in photos.refusal(split_column="fold")
    flipped = [s | {"held": not s["held"]} for s in samples]
    photos.table("labels.csv", "name,label,is_valid", "{path},{label},{held}", flipped)
    assert "true for most rows" in photos.refusal()


@pytest.mark.parametrize("header", ["image,camera", "image,camera,age", "image,label"])
def test_a_test_table_without_real_labels_does_not_validate(photos, header):
    photos.table(
        "train.csv", "image,camera,label", "{i}.png,{site},{label}", photos.fill("train/{i}.png")
    )
    row = {"image,camera": "{i}.png,{site}", "image,camera,age": "{i}.png,{site},{i}"}
    photos.table(
        "test.csv", header, row.get(header, "{i}.png,fox"), photos.fill("test/{i}.png", split=None)
    )
    assert "test.csv is ignored" in photos.assert_true_reading()


def test_validation_takes_the_column_and_the_numbering_of_training(photos):
    shifted = [s | {"number": (s["number"] + 1) % 3} for s in photos.fill("train/{label}/{i}.png")]
    photos.table("train.txt", "", "{path} {number}", shifted)
    shifted = [
        s | {"number": (s["number"] + 1) % 3} for s in photos.fill("val/{i}.png", split="val")
    ]
    photos.table("val.txt", "", "{path} {number}", shifted)
    photos.assert_true_reading()

    other = Photos(photos.folder.with_name("other"))
    other.table("train.csv", "file,kind", "{path},{label}", other.fill("a/{i}.png"))
    other.table(
        "val.csv", "file,class,kind", "{path},c{site},{label}", other.fill("b/{i}.png", split="val")
    )
    other.assert_true_reading()


@pytest.mark.parametrize(
    ("header", "row", "flags"),
    [
        ("file,site,kind", "{path},s{site},{label}", {"label_column": "kind"}),
        ("", "{path},s{site},{label}", {"label_column": 3}),
        ("file,class,category", "{path},s{site},{label}", {"label_column": "Category"}),
    ],
)
def test_a_choice_of_label_columns_is_left_to_the_user(photos, header, row, flags):
    photos.table("train.csv", header, row, photos.fill("all/{i}.png"))
    assert "--label_column" in photos.refusal()
    photos.assert_true_reading(**flags)


def test_a_list_with_several_numbers_or_words_after_the_id(photos):
    samples = photos.fill("images/n{i}.png", classes=[1, 2, 3])
    photos.fill("annotations/trimaps/n{i}.png", split=None)
    photos.table("annotations/trainval.txt", "", "n{i} {label} 1 {label}", samples)
    assert "trimaps is ignored" in photos.assert_true_reading()
    other = Photos(photos.folder.with_name("other"))
    other.table(
        "train.txt", "", "{i} {label}", other.fill("all/{i}.png", classes=["red fox", "owl"])
    )
    other.assert_true_reading()


def test_labels_of_minus_one(photos):
    photos.table(
        "train.csv", "path,label", "{path},{label}", photos.fill("a/{i}.png", classes=[-1, 1])
    )
    photos.assert_true_reading()
    other = Photos(photos.folder.with_name("other"))
    other.table(
        "train.csv", "path,label", "{path},{label}", other.fill("a/{i}.png", classes=[-1, 0, 1])
    )
    assert "-1 marks an unlabeled image" in check(other.folder, status=2)[1]
    other.assert_true_reading(task="classification")


@pytest.mark.parametrize(
    ("classes", "kind"),
    [
        ([f"{n}.25" for n in range(12)], "regression"),
        ([f"{n},5" for n in range(12)], "regression"),
        (["wet", "cold", "wet cold", "cold wet"], "multi-label"),
        (["wet", "cold", "wet|cold"], "multi-label"),
        (["['wet']", "['wet', 'cold']"], "multi-label"),
        ([f"n{n}" for n in range(12)], "a class of its own"),
    ],
)
def test_labels_that_are_no_classes_need_a_flag(photos, classes, kind):
    photos.table(
        "train.tsv", "path\tlabel", "{path}\t{label}", photos.fill("a/{i}.png", 12, classes=classes)
    )
    assert kind in photos.refusal()
    photos.assert_true_reading(task="classification")


def test_class_names_of_several_words_are_no_tags(photos):
    classes = ["shirt", "dress", "shirt dress", "red fox", "arctic fox", "1.5"]
    photos.table(
        "train.csv", "path,label", "{path},{label}", photos.fill("a/{i}.png", 12, classes=classes)
    )
    photos.assert_true_reading()


@pytest.mark.parametrize(
    "row", ["{path},{opens}{label}{closes},", "{path},{label},{opens}x{closes}"]
)
def test_stray_quotes_count_as_all_the_rows_that_they_swallow(photos, row):
    samples = [
        s | {"opens": '"' * (s["i"] == 4), "closes": '"' * (s["i"] == 23)}
        for s in photos.fill("a/{i}.png", 30)
    ]
    photos.table("train.csv", "path,label,notes", row, samples)
    assert "Bad records: 20" in check(photos.folder, status=2)[1]
    assert "20 bad records" in train(JOB | {"data_dir": photos.folder}, status=2).stderr


def test_splits_inside_classes_and_masks_beside_images(photos):
    photos.fill("{label}/train/{i}.png")
    photos.fill("{label}/test/{i}.png", split="val")
    photos.assert_true_reading()
    other = Photos(photos.folder.with_name("other"))
    other.fill("{label}/images/{i}.png")
    other.fill("{label}/masks/{i}.png", split=None)
    assert "seems to hold masks. The same goes for 2 more" in other.assert_true_reading()
    assert f"Partly used: {other.folder}/fox\n" in check(other.folder)[1]
    other.add("fox/test/0.png")
    assert "named like a split" in other.refusal()


def test_classes_that_sound_like_splits_or_datasets(photos):
    photos.fill("{label}/{i}.png", classes=["valid", "invalid"])
    photos.assert_true_reading()
    for name, pattern, classes in [
        ("a", "{label}/{i}.png", ["test", "control"]),
        ("b", "{label}/day{site}/{i}.png", CLASSES),
    ]:
        other = Photos(photos.folder.with_name(name))
        other.fill(pattern, classes=classes)
        assert "--label_from=folder" in other.refusal()
        other.assert_true_reading(label_from="folder")


def test_decomposed_names_are_the_composed_ones(photos):
    names = ["élan", "faon", "hère"]
    decomposed = [unicodedata.normalize("NFD", name) for name in names]
    photos.fill("train/{label}/{i}.png", classes=decomposed)
    photos.fill("val/{label}/{i}.png", split="val", classes=names)
    assert check(photos.folder)[0] == [(name, 2, 2) for name in decomposed]


def test_a_pattern_takes_labels_from_file_names(photos):
    photos.fill("train/{label}.{i}.png")
    photos.fill("val/{label}.{i}.png", split="val")
    assert "--label_from" in photos.refusal()
    photos.assert_true_reading(label_from=r"^([a-z]+)\.")
    assert "one pair of parentheses" in photos.refusal(label_from="filename")
    assert "not a valid regular expression" in photos.refusal(label_from="([a-z")


def test_flags_name_the_splits_wherever_they_are(photos, tmp_path):
    photos.fill("one/{label}/{i}.png")
    samples = photos.fill("two/{i}.png", split="val")
    table = photos.table("../tables/held.csv", "a,b,c", "{i}.png,{site},{label}", samples)
    flags = {"train_data": photos.folder / "one", "validation_data": table}
    flags |= {"image_root": photos.folder / "two", "path_column": "a", "label_column": "c"}
    reading, log = read(flags)
    assert reading == photos.truth, log
    train(JOB | flags | {"train_dir": tmp_path / "run"}, mpirun(2))
    train({"train_dir": tmp_path / "run", "num_epochs": 2})
    assert [record["examples"] for record in metrics(tmp_path / "run", "eval")] == [6, 6]


def test_validation_data_inside_the_data_folder_is_no_class(photos):
    photos.fill("{label}/{i}.png")
    photos.fill("held/{label}/{i}.png", split="val")
    photos.assert_true_reading(validation_data=photos.folder / "held")


@pytest.mark.parametrize("flag", ["label_column", "path_column", "split_column", "label_from"])
def test_a_flag_for_tables_is_refused_where_there_is_none(photos, flag):
    photos.fill("{label}/{i}.png")
    assert f"--{flag}" in photos.refusal(**{flag: "table"})


def test_a_class_list_names_numbers_and_the_flag_also_orders_names(photos):
    table = photos.table("labels.csv", "path,label", "{path},{number}", photos.fill("a/{i}.png"))
    names = write(photos.folder / "classes.txt", "\n".join(CLASSES))
    photos.assert_true_reading(data_dir=table)
    write(names, "\n".join(CLASSES[:2]))
    assert "classes.txt is ignored, because it has too few names" in photos.read()[1]
    assert "too few" in photos.refusal(class_names=names)

    other = Photos(photos.folder.with_name("other"))
    other.fill("{label}/{i}.png", classes=[1, 2, 10])
    order = write(photos.folder / "order.txt", "1\n10\n2\n")
    assert [name for name, *_ in check(other.folder, class_names=order)[0]] == ["1", "10", "2"]
    assert "'10', which" in other.refusal(class_names=write(order, "1\n2\n3\n"))


def test_a_bare_list_of_labels_needs_a_clear_order(photos):
    photos.fill("train/{label}/{i}.png")
    photos.table("val.txt", "", "{label}", photos.fill("val/{i}.png", 12, "val"))
    assert "sorts before" in photos.refusal()


def test_everything_that_is_left_out_is_named(photos):
    samples = photos.fill("train/{i}.png")
    photos.table("train.csv", "file,label", "{i}.png,{label}", samples)
    photos.table("credits.csv", "file,author", "{i}.png,a{site}", samples)
    for name in ("train/spare.png", "extra/more/0.png"):
        photos.add(name)
    for name in ("labels.xlsx", "bounding_boxes.txt", "train.zip"):
        write(photos.folder / name, "x y")
    for _ in ("first start", "second start"):
        log = photos.assert_true_reading()
        for name in ("credits.csv", "extra", "labels.xlsx", "bounding_boxes.txt", "train.zip"):
            assert f"{photos.folder / name} is ignored" in log
        assert "train has 1 image that no table in use names" in log


def test_a_stored_run_resumes_with_its_own_reading_or_shows_the_difference(photos, tmp_path):
    samples = photos.fill("day{site}/{i}.png", classes=["fox", "owl", "owl"])
    job = JOB | {"data_dir": photos.folder, "train_dir": tmp_path / "run"}
    train(job)
    photos.table("labels.csv", "path,label", "{path},{label}", samples)
    message = train(job | {"num_epochs": 2}, status=2).stderr
    assert "the names of 2 folders" in message and "the column 'label'" in message
    train(job | {"num_epochs": 2, "label_from": "folder"})
    assert metrics(tmp_path / "run", "done")[-1]["bad_records"] == 0
