# What `cmake --install` and CPack deliver. Paths are relative, so a prefix can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spool)

# Installs a library as part of `component`. With EXPORT, find_package can import it.
function(spool_install_library target component)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" EXPORT "")
  # It finds libspool beside it, and dependencies outside the system's folders where they are now.
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  if(arg_EXPORT)
    install(TARGETS ${target} EXPORT ${arg_EXPORT} COMPONENT ${component}
      INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    install(EXPORT ${arg_EXPORT} NAMESPACE spool:: DESTINATION ${package_dir}
      COMPONENT ${component})
  else()
    install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT ${component})
  endif()
endfunction()

spool_install_library(spool core EXPORT spool-targets)
if(TARGET spool_cuda)
  spool_install_library(spool_cuda cuda)
endif()
foreach(name distributed data onnx)
  if(TARGET spool_${name})
    install(DIRECTORY ${name}/include/spool TYPE INCLUDE COMPONENT ${name})
    spool_install_library(spool_${name} ${name} EXPORT spool-${name}-targets)
  endif()
endforeach()

foreach(module IN LISTS spool_modules)
  install(DIRECTORY ${module}/include/spool TYPE INCLUDE COMPONENT core)
endforeach()

configure_package_config_file(cmake/spool-config.cmake.in package/spool-config.cmake
  INSTALL_DESTINATION ${package_dir} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/spool-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/find_libraries.cmake ${PROJECT_BINARY_DIR}/package/spool-config.cmake
  ${PROJECT_BINARY_DIR}/package/spool-config-version.cmake
  DESTINATION ${package_dir} COMPONENT core)

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(required_packages "")
if(NOT SPOOL_SHARED)
  set(required_packages "tbb libhwy fmt libzip zlib")
endif()
configure_file(cmake/spool.pc.in package/spool.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/spool.pc
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT core)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/debian.cmake)
endif()
