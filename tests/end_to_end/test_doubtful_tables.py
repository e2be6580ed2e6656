"""Columns, names and labels that could be read in two ways are refused, or the choice is named."""

import pytest

from benchmark.shards import write_tar
from image_data import check, write
from jobs import refusal, train
from readings import CLASSES, Photos, picture

JOB = {"model": "mlp", "batch_size": 4, "num_epochs": 1}


@pytest.fixture
def photos(tmp_path):
    return Photos(tmp_path / "data")


def test_two_yes_or_no_columns_do_not_outrank_another_column(photos):
    samples = [s | {"night": 1 - s["site"]} for s in photos.fill("images/{i}.png")]
    photos.table("train.csv", "file,species,day,night", "{i}.png,{label},{site},{night}", samples)
    assert "--label_column=day,night" in photos.refusal()
    photos.assert_true_reading(label_column="species")
    assert check(photos.folder, label_column="day,night")[0] == [("day", 3, 0), ("night", 3, 0)]


def test_row_numbers_are_not_taken_for_the_images_ids(photos):
    samples = [s | {"row": 5 - s["i"]} for s in photos.fill("images/{i}.png")]
    photos.table("train.csv", "id,photo,label", "{row},{i},{label}", samples)
    assert "Choose one with --path_column" in photos.refusal()
    photos.assert_true_reading(path_column="photo")


def test_numbers_from_another_column_do_not_validate(photos):
    order = ["owl", "fox", "hare"]
    training = photos.fill("train/{i}.png", classes=order)
    photos.table("train.csv", "path,label,class_id", "{path},{label},{number}", training)
    validation = photos.fill("val/{i}.png", split="val", classes=order)
    photos.table("val.csv", "path,class_id", "{path},{number}", validation)
    assert "the training labels are in the column 'label'" in photos.refusal()
    write(photos.folder / "classes.txt", "\n".join(order))
    photos.assert_true_reading(label_column="class_id")


@pytest.mark.parametrize(
    "names", [("trainset", "testset"), ("TrainSet", "ValSet"), ("train_val", "test")]
)
def test_a_split_word_may_be_joined_to_another(photos, names):
    photos.fill(names[0] + "/{label}/{i}.png")
    photos.fill(names[1] + "/{label}/{i}.png", split="val")
    photos.assert_true_reading()


def test_flat_folders_with_joined_split_words_are_not_classes(photos):
    photos.fill("trainset/{label}.{i}.png")
    photos.fill("testset/{label}.{i}.png", split="val")
    assert "have no labels" in photos.refusal()


def test_a_small_table_does_not_settle_which_folders_are_the_classes(photos):
    samples = photos.fill("images/train/{label}/{i}.png")
    photos.fill("images/test/{label}/{i}.png", split="val")
    photos.fill("figures/plot{i}.png", 2, split=None)
    photos.table("mistakes.csv", "path,label", "images/train/{label}/{i}.png,{label}", samples[:4])
    assert "mistakes.csv names only some of the images" in photos.refusal()


def test_lists_with_joined_names_give_the_splits(photos):
    photos.table("TrainImages.txt", "", "{label}/{i}.png", photos.fill("Images/{label}/{i}.png"))
    validation = photos.fill("Images/{label}/v{i}.png", split="val")
    photos.table("TestImages.txt", "", "{label}/v{i}.png", validation)
    photos.assert_true_reading()


def test_two_lists_of_one_folder_leave_no_image_unnamed(photos):
    flags = {
        "train_data": photos.table("a.txt", "", "{path}", photos.fill("{label}/{i}.png")),
        "validation_data": photos.table(
            "b.txt", "", "{path}", photos.fill("{label}/v{i}.png", split="val")
        ),
    }
    assert "no table in use names" not in photos.assert_true_reading(**flags)


def test_a_list_of_partitions_is_no_validation_split(photos):
    samples = photos.fill("images/{i}.png")
    photos.table("labels.csv", "image_id,label", "{i}.png,{label}", samples)
    photos.table("list_eval_partition.csv", "image_id,partition", "{i}.png,{site}", samples)
    assert "list_eval_partition.csv is ignored" in photos.assert_true_reading()


def test_a_splits_masks_are_not_its_images(photos):
    photos.table("train.csv", "id,label", "{i},{label}", photos.fill("images/{i}.png"))
    photos.fill("train_masks/{i}.png", split=None)
    assert "train_masks" in photos.assert_true_reading()


def test_a_table_of_other_facts_gives_way_to_one_with_labels(photos):
    samples = photos.fill("input/p{i}.png")
    photos.table("Training_Metadata.csv", "image,age,sex", "p{i},3{i},s{site}", samples)
    photos.table("Training_Truth.csv", "image,label", "p{i},{label}", samples)
    assert "Training_Metadata.csv is ignored" in photos.assert_true_reading()


def test_predictions_do_not_validate(photos):
    photos.table("train.csv", "path,label", "{path},{label}", photos.fill("images/{i}.png"))
    guesses = photos.fill("images/t{i}.png", split=None)
    photos.table("test_predictions.csv", "path,label", "{path},{label}", guesses)
    assert "named like a table of predictions" in photos.assert_true_reading()


@pytest.mark.parametrize(
    ("name", "header", "labels", "words"),
    [
        ("train.csv", "path,hat,vest,boots", ["1,0,0", "1,1,0", "1,1,1"], "multi-label"),
        ("train.csv", "path,label", ["red|shirt", "blue|shirt", "red|jeans"], "multi-label"),
        ("train.csv", "path,tags", ["clear forest", "hazy forest", "cloudy"], "multi-label"),
        ("train.txt", "", ["0", "1", "2", "0 2", "1 2"], "multi-label"),
        ("train.csv", "path,steering_angle", ["0", "-0.25", "0.5"], "regression"),
        ("train.csv", "path,boneage", [str(12 * year) for year in range(14)], "regression"),
    ],
)
def test_tags_and_measurements_are_refused(photos, name, header, labels, words):
    samples = photos.fill("images/{i}.png", 30, classes=labels)
    photos.table(name, header, "{path},{label}" if header else "{path} {label}", samples)
    assert words in photos.refusal()


def test_many_numbers_under_an_unknown_heading_get_a_warning(photos):
    samples = photos.fill("images/{i}.png", 75, classes=range(25))
    photos.table("train.csv", "path,appeal", "{path},{label}", samples)
    assert "If they are measurements" in photos.assert_true_reading()
    assert "measurements" not in photos.assert_true_reading(label_column="appeal")


@pytest.mark.parametrize(
    ("labels", "words"),
    [(["0", "1", "0 1", "2", "1 2"], "multi-label"), ([f"{n}.5" for n in range(9)], "regression")],
)
def test_a_shards_labels_are_judged_too(tmp_path, labels, words):
    members = []
    for i in range(10):
        members += [(f"{i}.png", picture(i)), (f"{i}.cls", labels[i % len(labels)].encode())]
    write_tar(tmp_path / "train-0.tar", members)
    assert words in refusal(JOB | {"data_dir": tmp_path})
    train(JOB | {"data_dir": tmp_path, "task": "classification"})


@pytest.mark.parametrize(("header", "gap"), [([], " "), (["id,name"], ",")])
def test_a_class_list_with_indices_goes_by_them(photos, header, gap):
    names = [f"{number}{gap}{name}" for number, name in enumerate(CLASSES)]
    samples = photos.fill("images/{i}.png", classes=names)
    photos.table("train.csv", "path,label", "{path},{number}", samples)
    write(photos.folder / "classes.txt", "\n".join(header + names[::-1]))
    photos.assert_true_reading()


def test_numbers_that_meet_a_models_names_are_said_to_be_positions(photos, tmp_path):
    photos.fill("{label}/{i}.png")
    train(JOB | {"data_dir": photos.folder, "train_dir": tmp_path / "run"})
    other = Photos(tmp_path / "other")
    other.table("labels.csv", "path,label", "{path},{number}", other.fill("p{i}.png"))
    log = train({"eval": True, "train_dir": tmp_path / "run", "data_dir": other.folder}).stderr
    assert "a position among its classes, which begin with 'fox'" in log
