#include "base/encoding.h"

#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {

using namespace std::string_literals;

TEST_CASE("UTF-16 is decoded in either byte order") {
  CHECK(plain_text("\xFF\xFEx\0\xE9\0\r\0\n\0"s) == "x\u00E9\n");
  CHECK(plain_text("\xFE\xFF\0x\0\xE9\0\r\0\n"s) == "x\u00E9\n");
  CHECK(plain_text("\xFF\xFE\x3D\xD8\x31\xDC"s) == "\U0001F431");
  CHECK(plain_text("\xFF\xFE\xFF\xFEx\0"s) == "x");  // iconv keeps a UTF-8 file's own mark.
  CHECK(plain_text("\xFF\xFE") == "");
}

TEST_CASE("marks and line ends are normalized and other bytes stay") {
  CHECK(plain_text("") == "");
  CHECK(plain_text("\xEF\xBB\xBFx") == "x");
  CHECK(plain_text("a\r\nb\rc\n\r\r\n\x1A") == "a\nb\nc\n\n\n");
  CHECK(plain_text("caf\xE9/1.png") == "caf\xE9/1.png");
  CHECK(plain_text("\xEF\xBB\xBF\xE9") == "\xE9");
  CHECK(plain_text("+/v8 is not UTF-7") == "+/v8 is not UTF-7");
}

TEST_CASE("binary data and broken UTF-16 are not text") {
  CHECK(!plain_text("a\0b\0"s));
  CHECK(!plain_text("\xFF\xFEx\0y"s));
  CHECK(!plain_text("\xFF\xFE\x3D\xD8x\0"s));
  CHECK(!plain_text("\xFF\xFE\0\0x\0\0\0"s));
}

TEST_CASE("a name that is not UTF-8 is read as Windows-1252 or else as Latin-1") {
  CHECK(as_utf8("").empty());
  CHECK(as_utf8("a\0b"s) == "a\0b"s);
  CHECK(as_utf8("caf\u00E9 \u732B \uFFFD") == "caf\u00E9 \u732B \uFFFD");
  CHECK(as_utf8("caf\xE9") == "caf\u00E9");
  CHECK(as_utf8("\x80 \x9Cuf\x92s") == "\u20AC \u0153uf\u2019s");
  CHECK(as_utf8("\xC3\xA9\xE9") == "\u00C3\u00A9\u00E9");
  CHECK(as_utf8("\x80\x81") == "\xC2\x80\xC2\x81");
}

TEST_CASE("a typed file loses the odd spaces of pasted text") {
  const Scratch scratch;
  const auto read = [&](const std::string& bytes) {
    return read_typed_text(scratch.write("file", bytes), 100, "--flagfile");
  };
  CHECK(read("a\u00A0b\u202Fc\u200Bd\uFEFFe\r\n") == "a b cde\n");
  CHECK(read("--data_dir=caf\xE9") == "--data_dir=caf\xE9");
  CHECK_SAYS(message_of([&] { read("a\0"s); }), "is not text");
}

}  // namespace trainerd
