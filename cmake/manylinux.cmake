# The toolchain of the manylinux wheel. The environment variable QCC_MANYLINUX names the directory
# in which `./dev package` has installed a GCC with an old glibc, and libraries for that glibc.

set(CMAKE_C_COMPILER $ENV{QCC_MANYLINUX}/toolchain/bin/x86_64-conda-linux-gnu-cc)
set(QCC_BUNDLED_LICENSES $ENV{QCC_MANYLINUX}/licenses)

set(libraries $ENV{QCC_MANYLINUX}/libraries)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${libraries})
set(ENV{PKG_CONFIG_LIBDIR}
  ${libraries}/usr/lib/pkgconfig:${libraries}/usr/lib/x86_64-linux-gnu/pkgconfig)
