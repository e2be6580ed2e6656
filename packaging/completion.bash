# shellcheck shell=bash
# Bash completion for trainerd. It asks the program, so it always fits the release.

_trainerd() {
  # Bash cuts --name=value into three words.
  local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]} program=${COMP_WORDS[0]}
  [[ $word != = ]] || word=
  [[ $flag != = ]] || flag=${COMP_WORDS[COMP_CWORD - 2]}

  # A command's name has one word, or two as in `data pack`.
  local commands command=() choices=
  commands=$("$program" help --names 2>/dev/null)
  if ((COMP_CWORD > 2)) && grep -qxF -- "${COMP_WORDS[*]:1:2}" <<<"$commands"; then
    command=("${COMP_WORDS[@]:1:2}")
  elif ((COMP_CWORD > 1)) && grep -qxF -- "${COMP_WORDS[1]}" <<<"$commands"; then
    command=("${COMP_WORDS[1]}")
  fi

  if [[ $word == -* ]]; then
    choices="--help $("$program" "${command[@]}" --help 2>/dev/null | grep -oE -- '^  --[a-z_0-9]+')"
  elif ((COMP_CWORD == 1)) || [[ $flag == help ]]; then
    choices=$(cut -d ' ' -f 1 <<<"$commands" | uniq)
  elif ((COMP_CWORD == 2)) && [[ $flag == data ]]; then
    choices=$(sed -n 's/^data //p' <<<"$commands")
  elif [[ $flag == --model ]]; then
    choices=$("$program" models --names 2>/dev/null)
  elif [[ $flag =~ ^--[a-z_0-9]+$ ]]; then
    choices=$("$program" "${command[@]}" --help 2>/dev/null | sed -n "s/^ *$flag \([^ ]*|[^ ]*\).*/\1/p" | tr '|' ' ')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _trainerd trainerd
