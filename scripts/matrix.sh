#!/usr/bin/env bash
# Check the committed HEAD on each supported installation: matrix.sh [CASE ...], or all cases by default.
#
#   wheel-3.15 sdist-3.15 git-3.15    install with the newest pip, then prepare, train, translate and report
#   editable-3.15 wheel-3.14 wheel-3.12 wheel-3.11
#   script-3.15 script-3.12 script-3.10   the same with scripts/install.py, in a new environment with CUDA_HOME set
#   uv                                the same from the wheel, with uv on Python 3.15
#   official conda-forge              the tests on those builds of fairseq, on Python 3.10
#
# $MATRIX_DIR keeps logs and environments (tens of GB) for the next run; delete it to start clean.
# $PYTHON315, $PYTHON310 and so on replace python3.15 and python3.10, and $CONDA replaces micromamba.
# $PYTEST_ADDOPTS goes to pytest: --last-failed, for example.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work_directory=${MATRIX_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/fairseq-advreg-matrix}
all_cases=({wheel,sdist,git,editable}-3.15 wheel-3.{14,12,11} script-3.{15,12,10} uv official conda-forge)

get_interpreter() {
  local variable=PYTHON${1/./}
  echo "${!variable:-python$1}"
}

# enter_clone DIRECTORY: check out $commit there, and delete untracked files except .venv and .pytest_cache.
enter_clone() {
  git init --quiet "$1"
  cd "$1"
  git fetch --quiet "$root" "$commit"
  git checkout --quiet --force -B matrix "$commit"
  git clean --quiet -dfx --exclude=.venv --exclude=.pytest_cache
}

# enter_venv DIRECTORY VERSION
enter_venv() {
  [[ -x $1/bin/pip ]] || "$(get_interpreter "$2")" -m venv --clear "$1"
  PATH=$1/bin:$PATH
  pip install --quiet --upgrade pip
}

# Installers cache what they build by its path, so each commit has its own directory.
build_archives() (
  [[ ! -d $archives ]] || exit 0
  enter_clone "$work_directory/source"
  enter_venv "$work_directory/tools" 3.15
  pip install --quiet --upgrade build uv
  python -m build --outdir dist
  echo "Files that the source archive lacks:"
  if git ls-files ':!.*' | grep -vxFf <(tar -tzf dist/*.tar.gz | cut -d/ -f2-); then exit 1; fi
  mkdir -p "$work_directory/archives"
  mv dist "$archives"
)

# run_smoke_test PACKAGE_ROOT: in an empty directory, where only the installed package can be imported.
run_smoke_test() {
  local plugin sentence_count=21 # not a multiple of 8, so unpatched fairseq would drop some
  cd "$(mktemp -d "$work_directory/run.XXXXXX")"
  plugin=$(fairseq-advreg path)
  [[ $plugin == "$1"/* ]]
  fairseq-advreg doctor
  git -C "$root" show "$commit:examples/synthetic_corpus.py" | python - --pairs 300 >qaa.txt
  fairseq-advreg prepare tatoeba qaa.txt --source-lang qaa --test-size $sentence_count --out data
  mkdir vat
  fairseq-train data/bin --user-dir "$plugin" --criterion vat_kl --arch transformer --optimizer adam --lr 1e-3 \
    --{en,de}coder-{layers=1,embed-dim=32,ffn-embed-dim=64} --max-tokens 400 --max-epoch 1 \
    --save-dir vat | tee vat/train.log
  fairseq-generate data/bin --user-dir "$plugin" --path vat/checkpoint_last.pt --max-len-b 10 --remove-bpe \
    --results-path vat
  diff <(seq 0 $((sentence_count - 1))) <(sed -n 's/^H-\([0-9]*\).*/\1/p' vat/generate-test.txt | sort -n)
  fairseq-advreg report vat --data data --out report
  rm -r "$PWD"
}

# The four kinds declare the same dependencies, so they share an environment, and only the plugin is replaced.
check_pip() {
  local kind=$1 venv=$work_directory/pip-$2 package_root=$work_directory/pip-$2
  build_archives
  enter_venv "$venv" "$2"
  pip --version
  pip uninstall --quiet --yes fairseq-advreg
  case $kind in
    wheel) pip install "$archives"/*.whl ;;
    sdist) pip install "$archives"/*.tar.gz ;;
    git) pip install "git+file://${root// /%20}@$commit" ;;
    editable)
      package_root=$work_directory/editable
      enter_clone "$package_root"
      pip install --editable .
      ;;
  esac
  pip check
  run_smoke_test "$package_root"
}

# check_install_script VERSION
check_install_script() {
  local venv=$work_directory/script-$1
  enter_clone "$work_directory/source"
  "$(get_interpreter "$1")" -m venv --clear "$venv"
  PATH=$venv/bin:$PATH
  CUDA_HOME=/usr/local/cuda python scripts/install.py
  pip check
  run_smoke_test "$venv"
}

check_uv() {
  local uv=$work_directory/tools/bin/uv
  build_archives
  "$uv" --version
  "$uv" venv --clear --python "$(get_interpreter 3.15)" "$work_directory/uv"
  export VIRTUAL_ENV=$work_directory/uv PATH=$work_directory/uv/bin:$PATH
  "$uv" pip install "$archives"/*.whl
  "$uv" pip check
  run_smoke_test "$work_directory/uv"
}

check_official() {
  enter_clone "$work_directory/official"
  PYTHON=$(get_interpreter 3.10) scripts/test.sh
}

check_conda_forge() {
  local prefix=$work_directory/conda-forge-environment
  enter_clone "$work_directory/conda-forge"
  [[ -x $prefix/bin/fairseq-train ]] ||
    "${CONDA:-micromamba}" create --yes --prefix "$prefix" --override-channels --channel conda-forge \
      python=3.10 fairseq=0.12.3 pip
  PATH=$prefix/bin:$PATH
  # The manual's commands for keeping one's own fairseq, as written.
  grep '^pip install ' docs/installation.md | bash -ex
  (run_smoke_test "$prefix")
  pip install --quiet pytest pytest-xdist hypothesis 'transformers>=5'
  pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal
}

(($#)) || set -- "${all_cases[@]}"
for name; do
  if [[ " ${all_cases[*]} " != *" $name "* ]]; then
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
    exit 2
  fi
done

mkdir -p "$work_directory/logs"
work_directory=$(cd "$work_directory" && pwd -P)
commit=$(git -C "$root" rev-parse HEAD)
archives=$work_directory/archives/$commit
unset PYTHONPATH CUDA_HOME
cd "$work_directory"
echo "Checking ${commit:0:7}; logs are in $work_directory/logs"

failure_count=0
for name; do
  SECONDS=0
  # Not under `if` or `||`, where bash would continue after a failed command.
  set +e
  (
    set -ex
    case $name in
      script-*) check_install_script "${name#*-}" ;;
      *-3.*) check_pip "${name%-*}" "${name#*-}" ;;
      *) "check_${name/-/_}" ;;
    esac
  ) >"logs/$name.log" 2>&1
  status=$?
  set -e
  if ((status)); then result=FAIL failure_count=$((failure_count + 1)); else result=pass; fi
  counts=$(sed -En 's/^([0-9].* (passed|failed).*) in [0-9].*/\1/p' "logs/$name.log")
  printf '%s  %-13s %5d s  %s\n' "$result" "$name" "$SECONDS" "$counts"
done
echo "$(($# - failure_count)) of $# cases passed"
((failure_count == 0))
