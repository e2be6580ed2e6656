#include "data/discovery/classes.h"

#include "data/formats/scan.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

using Names = std::vector<std::string>;
using Classes = std::vector<Index>;

std::vector<Label> numbers(const std::vector<Index>& values) {
  std::vector<Label> labels(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) labels[i].number = values[i];
  return labels;
}

std::vector<Label> folders(const Names& names) {
  std::vector<Label> labels(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) labels[i].name = names[i];
  return labels;
}

}  // namespace

TEST_CASE("numbers start at 1 only if no split has a 0") {
  CHECK(ClassMap::of(numbers({1, 3}), numbers({2}), {}, 0).names == Names{"1", "2", "3"});
  CHECK(ClassMap::of(numbers({1, 2}), numbers({0}), {}, 0).names == Names{"0", "1", "2"});
  // tf_cnn_benchmarks has 1001 classes, with no image in class 0.
  CHECK(ClassMap::of(numbers({1, 2}), {}, {}, 3).names == Names{"0", "1", "2"});
  CHECK(ClassMap::of(numbers({1, 2}), {}, {"a", "b"}, 0).classes_of(numbers({1})) == Classes{0});
  CHECK(ClassMap::of(numbers({1, 2}), {}, {"a", "b", "c"}, 0).classes_of(numbers({1})) ==
        Classes{1});
}

TEST_CASE("numbers that are far apart are names and those past a stated count are no class") {
  const ClassMap map = ClassMap::of(numbers({70'000, 9}), {}, {}, 0);
  CHECK(map.names == Names{"9", "70000"});
  CHECK(map.classes_of(numbers({70'000, 1})) == Classes{1, -1});
  const std::vector<Label> with_stray = numbers({0, 1, 70'000});
  CHECK(ClassMap::of(with_stray, {}, {}, 2).classes_of(with_stray) == Classes{0, 1, -1});
}

TEST_CASE("folders sort as torchvision's do unless all are numbers") {
  CHECK(ClassMap::of(folders({"b", "B", "a10", "a2"}), {}, {}, 0).names ==
        Names{"B", "a10", "a2", "b"});
  const ClassMap map = ClassMap::of(folders({"10", "02", "1"}), {}, {}, 0);
  CHECK(map.names == Names{"1", "02", "10"});
  CHECK(map.classes_of(numbers({2, 10})) == Classes{1, 2});
  CHECK_SAYS(message_of([] { ClassMap::of(folders({"a", "b"}), {}, {}, 1); }), "has 2 classes");
}

TEST_CASE("numbers find named classes whether they count from 0 or from 1") {
  const ClassMap map{{"ant", "bee", "cat"}};
  CHECK(map.classes_of(numbers({0, 2})) == Classes{0, 2});
  CHECK(map.classes_of(numbers({1, 3})) == Classes{0, 2});
  CHECK(map.classes_of(folders({"cat", "dog"})) == Classes{2, -1});
}

TEST_CASE("one split may count from 1 and the other from 0") {
  const ClassMap map = ClassMap::of(numbers({1, 2, 3}), numbers({0, 1, 2}), {}, 0);
  CHECK(map.classes_of(numbers({1, 2, 3})) == Classes{0, 1, 2});
  CHECK(map.classes_of(numbers({0, 1, 2})) == Classes{0, 1, 2});
}

TEST_CASE("a number with a name goes by the name unless no name is known") {
  const ClassMap map{{"ant", "bee", "cat"}};
  CHECK(map.classes_of({{0, "bee"}, {2, "zebra"}}) == Classes{1, -1});
  CHECK(map.classes_of({{0, "Ameise"}, {2, "Katze"}}) == Classes{0, 2});
}

}  // namespace trainerd
