#include "daemon/store/download.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <functional>
#include <thread>

#include "base/error.h"
#include "base/late_function.h"
#include "base/log.h"
#include "base/task_progress.h"
#include "base/text.h"
#include "base/version.h"
#include "base/wait.h"

namespace trainerd::store {
namespace {

constexpr int kMaxStalledAttempts = 4;
constexpr long kStallSeconds = 30;
// The Hugging Face Hub counts requests in windows of five minutes, so this outlasts two of them.
constexpr Index kMaxRateLimitSeconds = 660;

// libcurl is loaded on first use. The host's own copy knows the host's certificates, and a run that
// downloads nothing avoids loading its dozens of dependencies.
void* find_function(const char* name) {
  for (const char* library : {"libcurl.so.4", "libcurl-gnutls.so.4"}) {
    void* handle = dlopen(library, RTLD_NOW);
    if (void* function = handle != nullptr ? dlsym(handle, name) : nullptr) return function;
  }
  throw Failure("downloading needs libcurl.so.4, which is not installed on this host");
}

std::atomic<bool (*)()> stop_condition = +[] { return false; };
bool should_stop() { return stop_condition.load()(); }

struct Curl {
  LATE_FUNCTION(curl_easy_init);
  LATE_FUNCTION(curl_easy_cleanup);
  LATE_FUNCTION(curl_easy_setopt);
  LATE_FUNCTION(curl_easy_getinfo);
  LATE_FUNCTION(curl_easy_perform);
  LATE_FUNCTION(curl_easy_strerror);
};

struct Attempt {
  CURLcode result;
  long http_status;
  std::string reason;
  Index retry_after_seconds;  // This is 0 unless the server has said when to try again.

  bool cannot_resume() const {
    return result == CURLE_RANGE_ERROR || result == CURLE_BAD_DOWNLOAD_RESUME || http_status == 416;
  }
  bool is_transient() const {
    return http_status >= 500 || result == CURLE_PARTIAL_FILE || result == CURLE_RECV_ERROR ||
           result == CURLE_GOT_NOTHING || result == CURLE_OPERATION_TIMEDOUT;
  }
};

// curl_easy_getinfo stands in parentheses because libcurl's header also defines it as a macro.
Attempt try_download(const std::string& url, File& file, Index max_bytes,
                     const std::string& token) {
  const Curl curl;
  std::array<char, CURL_ERROR_SIZE> reason{};
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl.curl_easy_init(),
                                                      curl.curl_easy_cleanup);
  const std::string name = Path(url).filename();
  const Index start = file.size();
  Index received = 0;
  std::optional<TaskProgress> progress;
  std::exception_ptr error;  // An exception must not pass through libcurl's C frames.
  auto append = [&](std::string_view bytes) -> std::size_t {
    try {
      curl_off_t length = 0;
      (curl.curl_easy_getinfo)(handle.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
      if (!progress) progress.emplace(name, length > 0 ? length : max_bytes);
      received += std::ssize(bytes);
      if (start + received > max_bytes)
        throw Failure("the server sends more than {} for {}", format_bytes(max_bytes), name);
      file.write(bytes);
      progress->show(received);
    } catch (...) {
      error = std::current_exception();
    }
    return error ? 0 : bytes.size();
  };
  const auto set = std::bind_front(curl.curl_easy_setopt, handle.get());
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_USERAGENT, fmt::format("trainerd/{}", kVersion).c_str());
  if (!token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_MAXREDIRS, 10L);
  set(CURLOPT_FAILONERROR, 1L);
  set(CURLOPT_CONNECTTIMEOUT, kStallSeconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  set(CURLOPT_RESUME_FROM_LARGE, curl_off_t{start});
  set(CURLOPT_ERRORBUFFER, reason.data());
  set(CURLOPT_NOPROGRESS, 0L);
  set(
      CURLOPT_XFERINFOFUNCTION,
      +[](void* /*none*/, curl_off_t /*total*/, curl_off_t /*done*/, curl_off_t /*to_send*/,
          curl_off_t /*sent*/) { return should_stop() ? 1 : 0; });
  set(CURLOPT_WRITEDATA, &append);
  set(
      CURLOPT_WRITEFUNCTION, +[](char* bytes, std::size_t /*size*/, std::size_t count, void* sink) {
        return (*static_cast<decltype(append)*>(sink))({bytes, count});
      });
  const CURLcode result = curl.curl_easy_perform(handle.get());
  if (error) std::rethrow_exception(error);
  long http_status = 0;
  (curl.curl_easy_getinfo)(handle.get(), CURLINFO_RESPONSE_CODE, &http_status);
  curl_off_t retry_after = 0;
  (curl.curl_easy_getinfo)(handle.get(), CURLINFO_RETRY_AFTER, &retry_after);
  return {result, http_status, reason[0] != '\0' ? reason.data() : curl.curl_easy_strerror(result),
          retry_after};
}

}  // namespace

void stop_downloads_when(bool (*condition)()) { stop_condition = condition; }

void download(const std::string& url, const Path& part, Index max_bytes, std::string_view advice,
              const std::string& token) {
  File file = File::for_appending(part);
  Index furthest = file.size();
  Index waited = 0;
  for (int stalled = 0;;) {
    const Attempt attempt = try_download(url, file, max_bytes, token);
    if (attempt.result == CURLE_OK) return file.sync();
    if (should_stop())
      throw Error(ExitStatus::stopped, "stopped on request while downloading " + url);
    if (attempt.http_status == 429 || (attempt.is_transient() && attempt.retry_after_seconds > 0)) {
      const Index seconds = attempt.retry_after_seconds > 0 ? attempt.retry_after_seconds
                                                            : std::clamp<Index>(waited, 1, 60);
      if (seconds > kMaxRateLimitSeconds - waited) {
        throw Failure("cannot download {}: the server asks for a pause. Try again in {}", url,
                      format_duration(static_cast<double>(seconds)));
      }
      log_warning(fmt::format("{}: the server asks for a pause. Trying again in {}", url,
                              format_duration(static_cast<double>(seconds))));
      std::ignore = poll_until(std::chrono::seconds(seconds), should_stop);
      waited += seconds;
      continue;
    }
    stalled = file.size() > furthest ? 0 : stalled + 1;
    furthest = std::max(furthest, file.size());
    if (attempt.cannot_resume() && file.size() > 0) {
      file.truncate(0);
    } else if (attempt.is_transient() && stalled < kMaxStalledAttempts) {
      log_warning(fmt::format("{}: {}. Trying again", url, attempt.reason));
      std::this_thread::sleep_for(std::chrono::milliseconds(250 << stalled));
    } else {
      if (file.size() == 0) std::filesystem::remove(part);
      const auto message = fmt::format("cannot download {}: {}. {}", url, attempt.reason, advice);
      if (attempt.http_status == 404) throw NotFound("{}", message);
      if (attempt.http_status == 401 || attempt.http_status == 403) throw NotAllowed("{}", message);
      throw Failure("{}", message);
    }
  }
}

void check_downloader() { find_function("curl_easy_init"); }

}  // namespace trainerd::store
