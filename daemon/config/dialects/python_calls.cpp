#include "daemon/config/dialects/python_calls.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace trainerd::config {
namespace {

constexpr int kMaxCallDepth = 32;
constexpr std::size_t kMaxTextLength = 4096;

struct Statement {
  Index line = 0;
  std::size_t indent = 0;
  std::vector<std::string> tokens{};
};

bool is_in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.';
}

std::size_t token_length(std::string_view rest) {
  if (rest[0] == '"' || rest[0] == '\'') {
    const std::string_view quote =
        rest.substr(0, rest.starts_with(std::string(3, rest[0])) ? 3 : 1);
    return std::min(rest.find(quote, quote.size()), rest.size() - quote.size()) + quote.size();
  }
  const bool is_number = std::isdigit(static_cast<unsigned char>(rest[0])) != 0 || rest[0] == '.';
  std::size_t length = 0;
  while (length < rest.size() &&
         (is_in_word(rest[length]) || (is_number && std::tolower(rest[length - 1]) == 'e' &&
                                       (rest[length] == '-' || rest[length] == '+')))) {
    ++length;
  }
  return std::max<std::size_t>(length, 1);
}

std::vector<Statement> statements_in(std::string_view rest) {
  std::vector<Statement> statements(1);
  Index line = 1;
  Index depth = 0;
  while (!rest.empty()) {
    Statement& open = statements.back();
    const std::size_t length = rest[0] == '#'             ? rest.find('\n')
                               : rest.starts_with("\\\n") ? 2
                                                          : token_length(rest);
    const std::string_view token = rest.substr(0, length);
    rest.remove_prefix(token.size());
    if (token == "\n" && depth <= 0) {
      open.tokens.empty() ? open = {} : statements.emplace_back();
    } else if (token == " " || token == "\t") {
      open.indent += open.tokens.empty() ? 1 : 0;
    } else if (token[0] != '#' && token.back() != '\n') {
      if (open.tokens.empty()) open.line = line;
      depth += is_among(token, {"(", "[", "{"}) ? 1 : is_among(token, {")", "]", "}"}) ? -1 : 0;
      open.tokens.emplace_back(token);
    }
    line += std::ranges::count(token, '\n');
  }
  if (statements.back().tokens.empty()) statements.pop_back();
  return statements;
}

class Interpreter {
 public:
  explicit Interpreter(const std::map<std::string, std::string>& config_args)
      : config_args_(config_args) {}

  std::vector<PythonValue> read(std::string_view source) && {
    std::optional<std::size_t> skipped_below;
    bool took_branch = false;
    for (const Statement& statement : statements_in(source)) {
      if (skipped_below && statement.indent > *skipped_below) continue;
      skipped_below.reset();
      statement_ = &statement;
      next_ = 0;
      if (take("from") || take("import")) continue;
      const bool is_else = take("else");
      if (is_else || take("if")) {
        const bool is_taken = is_else ? !took_branch : condition();
        expect(":");
        if (statement.indent > 0) refuse("a branch within a branch");
        took_branch = is_taken;
        if (!is_taken) skipped_below = statement.indent;
      } else if (peek(1) == "=") {
        next_ = 2;
        variables_[statement.tokens[0]] = sum(0);
      } else {
        sum(0);
      }
      if (!peek().empty()) refuse(fmt::format("'{}'", printable(peek())));
    }
    return std::move(calls_);
  }

 private:
  bool condition() {
    const bool is_negated = take("not");
    return (number_in(atom(0)) != 0) != is_negated;
  }

  PythonValue sum(int depth) { return chain("+", "-", &Interpreter::product, depth); }
  PythonValue product(int depth) { return chain("*", "/", &Interpreter::atom, depth); }

  // Evaluates operands that either of two operators joins, from left to right.
  PythonValue chain(const char* a, const char* b, PythonValue (Interpreter::*operand)(int),
                    int depth) {
    PythonValue left = (this->*operand)(depth);
    while (is_among(peek(), {a, b})) {
      const char sign = statement_->tokens[next_++][0];
      left = combined(left, sign, (this->*operand)(depth));
    }
    return left;
  }

  PythonValue combined(const PythonValue& left, char sign, const PythonValue& right) const {
    if (sign == '+' && !left.text.empty() && left.text.size() < kMaxTextLength)
      return {.text = left.text + right.text};
    const double a = number_in(left);
    const double b = number_in(right);
    const double value = sign == '+' ? a + b : sign == '-' ? a - b : sign == '*' ? a * b : a / b;
    if (!std::isfinite(value)) refuse("a number that is not finite");
    // Paddle ran Python 2, whose division of integers rounds down.
    const bool is_integer = left.is_integer && right.is_integer;
    return {is_integer ? std::floor(value) : value, is_integer};
  }

  PythonValue atom(int depth) {
    if (depth > kMaxCallDepth) refuse("too many brackets");
    if (take("-")) return combined({0, true}, '-', atom(depth + 1));
    if (take("(")) {
      PythonValue first = peek() == ")" ? PythonValue() : sum(depth + 1);
      if (take(")")) return first;
      expect(",");
      return collection(")", depth + 1);
    }
    if (take("[")) return collection("]", depth + 1);
    if (take("{")) return collection("}", depth + 1);
    const std::string word(peek());
    ++next_;
    if (word.empty()) refuse("an unfinished line");
    if (word[0] == '"' || word[0] == '\'') return {.text = word.substr(1, word.size() - 2)};
    if (const auto number = parse_number<double>(word))
      return {number, parse_number<Index>(word).has_value()};
    if (take("(")) return call(word, depth + 1);
    if (word == "True" || word == "False") return {word == "True" ? 1 : 0, true};
    if (is_among(word, {"bool", "int", "float", "str", "None"})) return {.text = word};
    if (!variables_.contains(word)) refuse(fmt::format("'{}'", printable(word)));
    return variables_.at(word);
  }

  // Configs hand a dict, a list or a tuple only to their data provider, which is never run. So the
  // result has no value, and anything that needs one refuses it.
  PythonValue collection(std::string_view close, int depth) {
    while (!take(close)) {
      sum(depth);
      if (close == "}" && take(":")) sum(depth);
      if (peek() != close) expect(",");
    }
    return {};
  }

  PythonValue call(const std::string& function, int depth) {
    PythonValue made{.function = function, .line = statement_->line};
    while (!take(")")) {
      const bool is_named = peek(1) == "=";
      made.names.push_back(is_named ? std::string(peek()) : std::to_string(made.names.size()));
      next_ += is_named ? 2 : 0;
      // Only a call's own arguments are kept, so that a value cannot grow by being reused.
      for (PythonValue& inner : made.arguments.emplace_back(sum(depth)).arguments)
        inner.arguments.clear();
      if (peek() != ")") expect(",");
    }
    if (function == "dict") return {};
    return function == "get_config_arg" ? config_arg(made) : calls_.emplace_back(made);
  }

  PythonValue config_arg(const PythonValue& asked) const {
    const PythonValue* name = asked.argument("name", 0);
    const PythonValue* fallback = asked.argument("default", 2);
    const auto given = name != nullptr ? config_args_.find(name->text) : config_args_.end();
    if (given == config_args_.end()) return fallback != nullptr ? *fallback : PythonValue();
    const std::string word = lower_case(given->second);
    if (word == "true" || word == "false") return {word == "true" ? 1 : 0, true};
    const PythonValue* type = asked.argument("type", 1);
    return {parse_number<double>(word), type != nullptr && type->text == "int", given->second};
  }

  double number_in(const PythonValue& value) const {
    if (!value.number) refuse("something other than a plain number");
    return *value.number;
  }

  std::string_view peek(std::size_t ahead = 0) const {
    return next_ + ahead < statement_->tokens.size() ? statement_->tokens[next_ + ahead]
                                                     : std::string_view();
  }
  bool take(std::string_view token) { return peek() == token && ++next_ > 0; }
  void expect(std::string_view token) {
    if (!take(token))
      refuse(peek().empty() ? "an unfinished line" : fmt::format("'{}'", printable(peek())));
  }
  [[noreturn]] void refuse(std::string_view what) const {
    throw BadInput("line {} has {}", statement_->line, what);
  }

  const std::map<std::string, std::string>& config_args_;
  std::map<std::string, PythonValue> variables_;
  std::vector<PythonValue> calls_;
  const Statement* statement_ = nullptr;
  std::size_t next_ = 0;
};

}  // namespace

const PythonValue* PythonValue::argument(const std::string& name, int position) const {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (names[i] == name || names[i] == std::to_string(position)) return &arguments[i];
  }
  return nullptr;
}

std::vector<PythonValue> calls_in(std::string_view source,
                                  const std::map<std::string, std::string>& config_args) {
  return Interpreter(config_args).read(source);
}

}  // namespace trainerd::config
