#include "daemon/cli/html_report/html.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include "base/encoding.h"
#include "base/text.h"

namespace trainerd::cli {
namespace {

constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --ink: #1c2330; --soft: #667085; --line: #e2e6ec; --paper: #fff; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --soft: #98a2b3; --line: #2f3745; --paper: #14181f; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1080px; margin: 2em auto; padding: 0 1em; }
h1, h2, h3, p, td { overflow-wrap: anywhere; }
h2 { margin-top: 1.8em; border-bottom: 1px solid var(--line); }
h3 { margin: 1em 0 .3em; font-size: 1em; }
p, th, figcaption span { color: var(--soft); }
table { border-collapse: collapse; }
th { font-weight: 500; font-size: .87em; }
th, td { padding: .25em 1.2em .25em 0; text-align: left; border-bottom: 1px solid var(--line); }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 0 2em; }
svg { width: 100%; max-width: 560px; } svg text { font-size: 12px; fill: var(--soft); } svg line { stroke: var(--line); }
.key { display: inline-block; width: .75em; height: .75em; border-radius: 2px; margin-right: .4em; }
.bar { display: flex; width: min(320px, 25vw); height: .9em; background: var(--line); }
.matrix { overflow-x: auto; }
.matrix td, .matrix th { border: 0; padding: 0 .2em; font-size: 12px; white-space: nowrap; }
.matrix td { text-align: center; min-width: 2.3em; height: 2.5em; }
.matrix tr > th:first-child { text-align: right; padding-right: .6em; }
.matrix thead th { vertical-align: bottom; text-align: center; }
.matrix thead span { writing-mode: vertical-rl; rotate: 180deg; }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, 120px); gap: 1em; }
figure { margin: 0; font-size: 12px; line-height: 1.35; overflow-wrap: anywhere; }
figure img { width: 120px; display: block; margin-bottom: .3em; border-radius: 3px; }
.twins { grid-column: span 2; display: flex; gap: 4px; } .twins figure { width: 120px; }
.small { image-rendering: pixelated; }
)";

}  // namespace

std::string html(std::string_view text) {
  std::string escaped;
  for (const char c : printable(as_utf8(std::string(text)))) {
    const bool is_markup = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return escaped;
}

std::string as_data_url(std::string_view type, std::string_view bytes) {
  std::string encoded(4 * ceil_div(std::ssize(bytes), 3), '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return fmt::format("data:{};base64,{}", type, encoded);
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string html_list(std::string_view text) {
  return text.empty() ? "none" : html(join(split(text, '|'), ", "));
}

std::string key_of(const char* colour) {
  return fmt::format(R"(<span class=key style="background:{}"></span>)", colour);
}

std::string table(const std::vector<std::string>& titles,
                  const std::vector<std::vector<std::string>>& rows) {
  const auto cell = [&](const char* tag, std::size_t column, std::string_view content) {
    return fmt::format("<{0}{1}>{2}</{0}>", tag,
                       titles[column].starts_with('>') ? " class=number" : "", content);
  };
  std::string text = "<table><tr>";
  for (std::size_t i = 0; i < titles.size(); ++i)
    text += cell("th", i, titles[i].substr(titles[i].starts_with('>') ? 1 : 0));
  for (const std::vector<std::string>& row : rows) {
    text += "</tr>\n<tr>";
    for (std::size_t i = 0; i < row.size(); ++i) text += cell("td", i, row[i]);
  }
  return text + "</tr></table>\n";
}

std::string document(std::string_view title, std::string_view body) {
  return fmt::format(R"(<!doctype html>
<html lang=en><head><meta charset=utf-8><meta name=viewport content="width=device-width, initial-scale=1">
<meta http-equiv=Content-Security-Policy content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1>
{2}</body></html>
)",
                     html(title), kStyle, body);
}

}  // namespace trainerd::cli
