# shellcheck shell=bash
# Set-up steps for the scripts beside this file, which source it. Each is quick the second time.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export ORT_DISABLE_TELEMETRY=1
# uv writes no bytecode, and without it each import of torch takes five times as long.
unset PYTHONDONTWRITEBYTECODE

print_status() { printf '... %s\n' "$*" >&2; }
exit_with_error() { printf 'error: %s\n' "$*" >&2; exit 2; }

[ "$(uname -s)" = Linux ] || exit_with_error "This needs Linux."

# Installs those of the named Debian packages that are missing, after it has listed them with their
# dependencies. On a terminal it asks first. Fails without root or apt.
install_system_packages() {
  local missing=() name dependencies answer
  command -v apt-get >/dev/null || return 1
  for name in "$@"; do
    dpkg -s "$name" 2>/dev/null | grep -q 'ok installed' || missing+=("$name")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" != 0 ]; then
    print_status "system packages are missing. To add them: sudo apt-get install ${missing[*]}"
    return 1
  fi
  local install=(apt-get install -y -qq --no-install-recommends "${missing[@]}")
  apt-get update -qq || return
  dependencies=$("${install[@]}" --simulate | awk '$1 == "Inst" { printf " %s", $2 }')
  print_status "these system packages will be installed:$dependencies"
  if [ -t 0 ]; then
    read -rp "Install them? [Y/n] " answer
    [[ $answer =~ ^([Yy].*)?$ ]] || return 1
  fi
  DEBIAN_FRONTEND=noninteractive "${install[@]}" >/dev/null
}

require_java() {
  local java=${JAVA_HOME:+$JAVA_HOME/bin/}java
  "$java" -version >/dev/null 2>&1 && return
  install_system_packages default-jre-headless || true
  "$java" -version >/dev/null 2>&1 ||
    exit_with_error "TorchServe needs Java 17 or later. Run 'sudo apt-get install default-jre-headless' or 'sudo dnf install java-17-openjdk-headless', or set JAVA_HOME."
}

# Runs harness/environments.py with these arguments, under any Python from 3.9 on.
run_installer() {
  local python
  # Outside the checkout, since pyenv fails where it lacks the version in .python-version.
  python=$(cd / && python3 -c 'import sys; print(sys.executable)') ||
    exit_with_error "This needs python3 on PATH."
  "$python" -m harness.environments "$@"
}
