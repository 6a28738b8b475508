# `cpack` makes one Debian package of each component, so that `spool` needs no MPI, codec or protobuf.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Spool maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

set(CPACK_DEBIAN_CORE_PACKAGE_NAME spool)
if(NOT SPOOL_SHARED)
  set(CPACK_DEBIAN_CORE_PACKAGE_DEPENDS "libtbb-dev, libhwy-dev, libfmt-dev, libzip-dev, zlib1g-dev")
endif()

set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "spool (= ${PROJECT_VERSION})")
# cuDNN and cuBLAS often come from outside dpkg, and the loader names the one that is missing.
set(CPACK_DEBIAN_CUDA_PACKAGE_SHLIBDEPS OFF)

set(CPACK_DEBIAN_DISTRIBUTED_PACKAGE_DEPENDS "spool (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_DATA_PACKAGE_DEPENDS "spool (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_ONNX_PACKAGE_DEPENDS "spool (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

include(CPack)
