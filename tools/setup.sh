# shellcheck shell=bash
# Sourced by tools/dev, in the repository's root: installs what the build and the tests need.

system_packages=(
  libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools clang-22 lld-22 clang-tidy-22
  clang-format-22 libclang-rt-22-dev libjansson-dev libzip-dev libcmocka-dev libprotobuf-c-dev
  protobuf-c-compiler libstb-dev patchelf pkg-config cmake ninja-build make qemu-user
)
is_arm() { [[ $(uname -m) == aarch64 ]]; }
is_arm || system_packages+=(libc6-dev-arm64-cross libgcc-12-dev-arm64-cross)
conda_packages=(python=3.13 pip pytorch-cpu=2.14.1 'onednn=3.13.4=omp*' dlpack=1.3 numpy)
# Only its C headers are used, for libqopt_ort. The oldest version that the provider supports has them all.
provider_package='onnxruntime-cpp=1.24.2=*_cpu'
# A venv takes these instead. The second has DLPack's header, and oneDNN is left out.
venv_packages=(torch==2.14.1 apache_tvm_ffi==0.1.16)
test_packages=(
  torchao==0.18.0 transformers==5.27.1 onnx==1.24.0 onnxruntime==1.32.0 ml_dtypes==0.7.0
  safetensors==0.8.0 expecttest==0.3.0 pytest==9.2.0 pytest_xdist==3.9.0 onnx_ir==1.2.0
  compressed_tensors==0.21.0
)
tool_packages=(matplotlib==3.11.2 lit==23.1.8 ruff==0.17.8 mypy==2.5.0)
# These hold ptxas and cuda.h, which need none of their requirements.
cuda_packages=(nvidia_cuda_nvcc==13.0.88 nvidia_cuda_runtime==13.0.96)
wheel_packages=(scikit_build_core==1.1.1 wheel==0.48.0 auditwheel==6.8.2 patchelf==0.19.3.0)
# These write the models of test-stacks, and need no more than what is above.
stack_packages=(onnxscript==0.7.2 onnxruntime_genai==0.18.0 iree_base_compiler==3.14.0)
ggml_package=llama_cpp_python==0.3.38

env=$PWD/build/env
python=$env/bin/python

install_system_packages() {
  if ! have dpkg-query; then
    have llvm-config-22 || die "install what these Debian packages provide: ${system_packages[*]}"
    return
  fi
  local installed package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
  for package in "${system_packages[@]}"; do
    grep -qxF "$package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  local advice="run as root: apt-get update && apt-get install ${missing[*]}"
  if ((EUID != 0)); then
    { have sudo && sudo -n true 2>/dev/null; } || die "$advice"
    apt=(sudo "${apt[@]}")
  fi
  say "installing ${missing[*]}"
  "${apt[@]}" update || say "could not refresh every package list; trying those that there are"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
    die "apt-get failed. Add a source of LLVM 22 if this system has none, then $advice"
}

# Puts cmocka for AArch64 in a folder. Debian has no cross package of it, so this unpacks the one for
# arm64. It keeps its own package lists, and changes nothing in the system.
install_cross_cmocka() {
  [[ -f $1/libcmocka.so.0 ]] && return
  say "fetching cmocka for AArch64"
  local work
  work=$(mktemp -d)
  mkdir -p "$work/lists/partial" "$1"
  local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
    -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root)
  "${apt[@]}" update || say "could not refresh every package list; trying those that there are"
  (cd "$work" && "${apt[@]}" download libcmocka0 && dpkg-deb -x libcmocka0_*.deb .) &&
    cp -L /usr/include/cmocka.h "$work/usr/lib/aarch64-linux-gnu/libcmocka.so.0" "$1"
  rm -rf "$work"
  [[ -f $1/libcmocka.so.0 ]] || die "put cmocka.h and an AArch64 build of libcmocka.so.0 in $1"
}

conda_client() { type -P micromamba || type -P mamba || type -P conda; }

# Takes a prefix, which may exist, and the packages.
conda_install() {
  local client verb=create
  client=$(conda_client) || die "install micromamba, mamba or conda to update $1, or remove it"
  [[ -f $1/conda-meta/history ]] && verb=install
  local command=("$client" "$verb" -y -q -p "$1" --override-channels -c conda-forge "${@:2}")
  say "installing ${*:2}"
  mkdir -p "$(dirname "$1")"
  "${command[@]}" >/dev/null || die "this failed: ${command[*]@Q}"
}

has_conda_packages() {
  local package name version
  for package in "${conda_packages[@]}"; do
    IFS='=' read -r name version _ <<<"$package"
    compgen -G "$env/conda-meta/$name-${version:-[0-9]}*.json" >/dev/null || return 1
  done
}

# Takes an interpreter and a new folder.
create_venv() {
  "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    die "install Python 3.10 or later as $1, or else micromamba, mamba or conda"
  say "creating a venv in $2"
  "$1" -m venv "$2" && return
  rm -rf "$2"
  die "$1 cannot create a venv; on Debian, run as root: apt-get install python3-venv"
}

# An environment stays of the kind that it was created as.
install_python() {
  if [[ -f $env/conda-meta/history || (! -f $env/pyvenv.cfg && $(conda_client)) ]]; then
    has_conda_packages || conda_install "$env" "${conda_packages[@]}"
  else
    [[ -f $env/pyvenv.cfg ]] || create_venv python3 "$env"
    install_python_packages "${venv_packages[@]}" || die "pip could not install PyTorch"
  fi
}

# The package has a prefix of its own, so that its library cannot replace the Python package's.
install_provider_headers() {
  local prefix=$env/opt/onnxruntime
  [[ -d $prefix/include/onnxruntime ]] && return
  if [[ $(conda_client) ]]; then
    conda_install "$prefix" --no-deps "$provider_package"
  else
    say "without a conda client, libqopt_ort is built only if ONNX Runtime's C headers are installed"
  fi
}

site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

pip_install() {
  PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore "$1" -m pip install -q "${@:2}"
}

# Takes pins as NAME==VERSION, with the name spelled as in the package's .dist-info folder.
# A Python that is too old for a version gets the last one that supports it.
install_python_packages() {
  local pin missing=() stamps=$env/share/qopt-pins site
  site=$(site_packages "$python")
  for pin; do
    [[ -d $site/${pin/==/-}.dist-info || -f $stamps/$pin ]] || missing+=("$pin")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  pip_install "$python" --upgrade "${missing[@]/==/<=}" || return
  mkdir -p "$stamps"
  touch "${missing[@]/#/$stamps/}"
}

# An editable install by hand: pip's would build the libraries a second time.
link_python_package() {
  local site info
  site=$(site_packages "$python")
  info=$site/qopt-0.dist-info
  mkdir -p "$info"
  realpath -m --relative-to="$site" python >"$site/qopt.pth"
  printf 'Metadata-Version: 2.1\nName: qopt\nVersion: 0\n' >"$info/METADATA"
  printf '[torch_dynamo_backends]\nqopt = qopt.backend:backend\n' >"$info/entry_points.txt"
}

install_dependencies() {
  install_system_packages
  install_python
  install_provider_headers
  install_python_packages "${test_packages[@]}" "${tool_packages[@]}" "${wheel_packages[@]}" &&
    PIP_NO_DEPS=1 install_python_packages "${cuda_packages[@]}" ||
    die "pip could not install these packages"
  link_python_package
}

# Takes a folder and the versions of Python and PyTorch, and installs what the tests need there.
install_matrix_environment() {
  local folder=$1 version=$2 torch="torch==$3.*"
  [[ $3 == newest ]] && torch=torch
  if [[ -x $folder/bin/python ]]; then
    :
  elif "python$version" -c '' 2>/dev/null || [[ ! $(conda_client) ]]; then
    create_venv "python$version" "$folder"
  else
    conda_install "$folder" "python=$version" pip
  fi
  say "updating $folder"
  pip_install "$folder/bin/python" --no-compile --upgrade "$torch" "${test_packages[@]/==/<=}"
}
