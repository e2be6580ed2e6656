#include "daemon/data_commands/download.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <array>
#include <memory>
#include <thread>

#include "base/error.h"
#include "base/late_function.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "base/version.h"

namespace trainerd {
namespace {

constexpr int kMostFruitlessAttempts = 4;
constexpr long kStallSeconds = 30;

// The host's own libcurl knows the host's certificates, and a run need not load its dozens of
// libraries.
void* find_function(const char* name) {
  for (const char* library : {"libcurl.so.4", "libcurl-gnutls.so.4"}) {
    void* handle = dlopen(library, RTLD_NOW);
    if (void* function = handle != nullptr ? dlsym(handle, name) : nullptr) return function;
  }
  throw Failure("downloading takes libcurl.so.4, which this host lacks");
}

struct Curl {
  LATE_FUNCTION(curl_easy_init);
  LATE_FUNCTION(curl_easy_cleanup);
  LATE_FUNCTION(curl_easy_setopt);
  LATE_FUNCTION(curl_easy_getinfo);
  LATE_FUNCTION(curl_easy_perform);
  LATE_FUNCTION(curl_easy_strerror);
};

class Attempt {
 public:
  Attempt(const std::string& url, File& file, Index most_bytes)
      : name_(Path(url).filename()), file_(file), start_(file.size()), most_bytes_(most_bytes) {
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, fmt::format("trainerd/{}", kVersion).c_str());
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kStallSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    set(CURLOPT_RESUME_FROM_LARGE, curl_off_t{start_});
    set(CURLOPT_ERRORBUFFER, reason_.data());
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_WRITEFUNCTION, receive);
    result_ = (curl_.curl_easy_perform)(handle_.get());
    (curl_.curl_easy_getinfo)(handle_.get(), CURLINFO_RESPONSE_CODE, &status_);
    if (own_error_) std::rethrow_exception(own_error_);
  }

  bool has_worked() const { return result_ == CURLE_OK; }
  bool cannot_resume() const {
    return result_ == CURLE_RANGE_ERROR || result_ == CURLE_BAD_DOWNLOAD_RESUME || status_ == 416;
  }
  bool may_pass() const {
    return status_ >= 500 || status_ == 429 || result_ == CURLE_PARTIAL_FILE ||
           result_ == CURLE_RECV_ERROR || result_ == CURLE_GOT_NOTHING ||
           result_ == CURLE_OPERATION_TIMEDOUT;
  }
  std::string reason() const {
    return reason_[0] != '\0' ? reason_.data() : curl_.curl_easy_strerror(result_);
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    (curl_.curl_easy_setopt)(handle_.get(), option, value);
  }

  static std::size_t receive(char* bytes, std::size_t /*size*/, std::size_t count, void* attempt) {
    Attempt& self = *static_cast<Attempt*>(attempt);
    try {
      self.append({bytes, count});
      return count;
    } catch (...) {
      self.own_error_ = std::current_exception();
      return 0;
    }
  }

  void append(std::string_view bytes) {
    if (!progress_) {
      curl_off_t length = 0;
      (curl_.curl_easy_getinfo)(handle_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
      progress_.emplace(name_, length > 0 ? length : most_bytes_);
    }
    received_ += std::ssize(bytes);
    if (start_ + received_ > most_bytes_) {
      throw Failure("the server sends more than {} for {}", format_bytes(most_bytes_), name_);
    }
    file_.write(bytes);
    progress_->show(received_);
  }

  Curl curl_;
  std::array<char, CURL_ERROR_SIZE> reason_{};
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl_.curl_easy_init(), curl_.curl_easy_cleanup};
  std::string name_;
  File& file_;
  Index start_;
  Index most_bytes_;
  Index received_ = 0;
  std::optional<Progress> progress_;
  std::exception_ptr own_error_;
  CURLcode result_ = CURLE_OK;
  long status_ = 0;
};

}  // namespace

void download(const std::string& url, const Path& part, Index most_bytes, std::string_view advice) {
  File file = File::for_appending(part);
  Index furthest = file.size();
  for (int fruitless = 0;;) {
    std::optional<Attempt> attempt(std::in_place, url, file, most_bytes);
    if (attempt->has_worked()) return file.sync();
    fruitless = file.size() > furthest ? 0 : fruitless + 1;
    furthest = std::max(furthest, file.size());
    const bool starts_anew = attempt->cannot_resume() && file.size() > 0;
    const std::string reason = attempt->reason();
    if (!starts_anew && (!attempt->may_pass() || fruitless >= kMostFruitlessAttempts)) {
      if (file.size() == 0) std::filesystem::remove(part);
      throw Failure("cannot download {}: {}. {}", url, reason, advice);
    }
    attempt.reset();
    if (starts_anew) {
      file.truncate(0);
    } else {
      log_warning(fmt::format("{}: {}. Trying again", url, reason));
      std::this_thread::sleep_for(std::chrono::milliseconds(250 << fruitless));
    }
  }
}

void check_downloader() { find_function("curl_easy_init"); }

}  // namespace trainerd
