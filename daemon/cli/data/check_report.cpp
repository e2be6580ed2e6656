#include "daemon/cli/data/check_report.h"

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"

namespace trainerd::cli {
namespace {

class TextCheckReport final : public CheckReport {
 public:
  void add_reading(const OpenedData& opened) override {
    const config::InputOptions& input = opened.config.input;
    print_field("Data", input.data.path.native());
    print_field("Format", opened.data.format);
    if (opened.data.targets) print_field("Task", name_of(opened.data.classes.task.kind));
    for (const std::string& line : opened.data.account.reading_lines()) print_field("Read", line);
    // The log already says why each of these is unused.
    for (const Account::Unused& unused : opened.data.account.unused)
      print_field(unused.is_partly_used ? "Partly used" : "Unused", unused.path);
    const auto [channels, height, width] = opened.shape;
    // The line has the width first, unlike --image_size, so it spells out unequal sides.
    print_field(
        "Input",
        fmt::format("{}x{}x{}, --crop={} --flip={}{}", width, height, channels, input.crop_name,
                    input.augmentation.flip,
                    width == height ? "" : fmt::format(" ({} wide, {} high)", width, height)));
  }

  void add_bad_record(std::string_view message) override {
    ++bad_records_;
    print_now(fmt::format("Bad: {}\n", printable(message)));
  }

  void add_classes(const ClassMap& classes, const GoodSamples& training,
                   const GoodSamples& validation) override {
    print_now("Training  Validation  Class\n");
    for (Index i = 0; i < classes.size(); ++i) {
      print_now(fmt::format("{:>8}  {:>10}  {}\n", training.by_class[i], validation.by_class[i],
                            printable(classes.names[i])));
    }
    const std::vector<Index>& main = (training.images > 0 ? training : validation).by_class;
    const auto [smallest, largest] = std::minmax_element(main.begin(), main.end());
    print_field("Training", count_of(training.images, "image"));
    print_field("Validation", count_of(validation.images, "image"));
    print_field("Classes", fmt::format("{}, of {} to {}", classes.size(), *smallest,
                                       count_of(*largest, "image")));
    print_field("Bad records", std::to_string(bad_records_));
  }

  void add_sheet(const Path& path) override { print_field("Sheet", path.native()); }

  void add_finding(const Finding& finding) override {
    constexpr Index kMaxListed = 10;
    const Index cases = std::ssize(finding.cases);
    for (Index i = 0; i < std::min(cases, kMaxListed); ++i)
      print_now(fmt::format("{}: {}\n", finding.kind, join(finding.cases[i], " and ")));
    if (cases <= kMaxListed) return;
    print_now(fmt::format("{}: {} more, which --json lists\n", finding.kind, cases - kMaxListed));
  }

  void finish(std::optional<std::string_view> /*error*/) override {}

  Index bad_record_count() const override { return bad_records_; }

 private:
  static void print_field(const std::string& name, std::string_view value) {
    print_now(fmt::format("{:<12} {}\n", name + ":", printable(value)));
  }

  Index bad_records_ = 0;
};

class JsonCheckReport final : public CheckReport {
 public:
  JsonCheckReport() {
    // Every key is always present, so that a script can read any of them after a refusal.
    object_["format_version"] = 1;
    for (const char* key : {"error", "data", "format", "input", "class_names_from", "sheet"})
      object_[key] = nullptr;
    for (const char* key : {"readings", "unused", "classes", "bad_records", "findings"})
      object_[key] = Object::array();
  }

  void add_reading(const OpenedData& opened) override {
    const config::InputOptions& input = opened.config.input;
    const Account& account = opened.data.account;
    object_["data"] = printable(input.data.path.native());
    object_["format"] = printable(opened.data.format);
    object_["input"] = {{"height", opened.shape.height},
                        {"width", opened.shape.width},
                        {"channels", opened.shape.channels},
                        {"crop", input.crop_name},
                        {"flip", input.augmentation.flip}};
    if (!account.class_names_from.empty())
      object_["class_names_from"] = printable(account.class_names_from);
    for (const Account::Reading& reading : account.readings) {
      object_["readings"].push_back({{"split", reading.split},
                                     {"images", reading.images},
                                     {"images_from", printable(reading.images_from)},
                                     {"labels_from", printable(reading.labels_from)}});
    }
    for (const Account::Unused& unused : account.unused) {
      object_["unused"].push_back({{"path", printable(unused.path)},
                                   {"message", printable(unused.message)},
                                   {"partly_used", unused.is_partly_used}});
    }
  }

  void add_bad_record(std::string_view message) override {
    object_["bad_records"].push_back(printable(message));
  }

  void add_classes(const ClassMap& classes, const GoodSamples& training,
                   const GoodSamples& validation) override {
    for (Index i = 0; i < classes.size(); ++i) {
      object_["classes"].push_back({{"name", printable(classes.names[i])},
                                    {"training", training.by_class[i]},
                                    {"validation", validation.by_class[i]}});
    }
  }

  void add_sheet(const Path& path) override { object_["sheet"] = printable(path.native()); }

  void add_finding(const Finding& finding) override {
    object_["findings"].push_back({{"kind", finding.kind},
                                   {"count", finding.count},
                                   {"message", finding.message},
                                   {"cases", finding.cases}});
  }

  void finish(std::optional<std::string_view> error) override {
    if (error) object_["error"] = printable(*error);
    const std::string text = object_.dump(-1, ' ', false, Object::error_handler_t::replace) + "\n";
    // A failure to print must not hide the error that ends the command.
    error ? print_now(text) : print_result(text);
  }

  Index bad_record_count() const override { return std::ssize(object_["bad_records"]); }

 private:
  using Object = nlohmann::ordered_json;

  Object object_;
};

}  // namespace

std::unique_ptr<CheckReport> make_text_check_report() {
  return std::make_unique<TextCheckReport>();
}

std::unique_ptr<CheckReport> make_json_check_report() {
  return std::make_unique<JsonCheckReport>();
}

}  // namespace trainerd::cli
