// A CheckReport prints what `trainerd data check` finds: as text while it works, or as JSON at the
// end. Both escape the names that they are given.
#pragma once

#include "daemon/cli/data/opened_data.h"
#include "data/discovery/audit.h"

namespace trainerd::cli {

// These count the images of a split that can be read. An image may have several tags, or none.
struct GoodSamples {
  std::vector<Index> by_class;
  Index images = 0;
};

class CheckReport {
 public:
  virtual ~CheckReport() = default;

  virtual void add_reading(const OpenedData& opened) = 0;
  // `message` begins with the record's name.
  virtual void add_bad_record(std::string_view message) = 0;
  // The counts are of the good samples in each class. All bad records must have been added.
  virtual void add_classes(const ClassMap& classes, const GoodSamples& training,
                           const GoodSamples& validation) = 0;
  virtual void add_sheet(const Path& path) = 0;
  virtual void add_finding(const Finding& finding) = 0;
  // An error may come at any stage, so the calls above may all be missing.
  virtual void finish(std::optional<std::string_view> error) = 0;

  virtual Index bad_record_count() const = 0;
};

std::unique_ptr<CheckReport> make_text_check_report();
std::unique_ptr<CheckReport> make_json_check_report();

}  // namespace trainerd::cli
