# shellcheck shell=bash
# Bash completion for trainerd. It asks the program, so it always fits the release.

_trainerd() {
  # Bash cuts --name=value into three words.
  local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]} program=${COMP_WORDS[0]}
  [[ $word != = ]] || word=
  [[ $flag != = ]] || flag=${COMP_WORDS[COMP_CWORD - 2]}

  local commands="data doctor export k8s logs models predict report resize serve slurm status stop submit"
  local command=() choices=
  ((COMP_CWORD == 1)) || [[ " $commands " != *" ${COMP_WORDS[1]} "* ]] || command=("${COMP_WORDS[1]}")
  [[ ${command[0]:-} != data ]] || ((COMP_CWORD == 2)) || command+=("${COMP_WORDS[2]}")

  if [[ $word == -* ]]; then
    choices=$("$program" "${command[@]}" --help 2>/dev/null | grep -oE -- '^ +(-h,)?--[a-z_0-9]+' | grep -o -- '--.*')
  elif ((COMP_CWORD == 1)); then
    choices=$commands
  elif [[ ${command[*]} == data ]]; then
    choices="bench check fetch pack"
  elif [[ $flag == --model ]]; then
    choices=$("$program" models --names 2>/dev/null)
  elif [[ $flag =~ ^--[a-z_0-9]+$ ]]; then
    choices=$("$program" "${command[@]}" --help 2>/dev/null | sed -n "s/^ *$flag \([^ ]*|[^ ]*\).*/\1/p" | tr '|' ' ')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _trainerd trainerd
