# Adds spool::data if this machine has its libraries.
spool_find_data_libraries()
find_path(SPOOL_FAST_FLOAT_INCLUDE_DIR fast_float/fast_float.h)
if(NOT SPOOL_FAST_FLOAT_INCLUDE_DIR)
  list(APPEND spool_missing_libraries fast_float)
endif()
if(spool_missing_libraries)
  list(JOIN spool_missing_libraries ", " missing)
  message(STATUS "Spool: no spool::data, for want of ${missing}")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/data/*.cpp)
add_library(spool_data_objects OBJECT ${sources})
target_include_directories(spool_data_objects SYSTEM PRIVATE ${SPOOL_FAST_FLOAT_INCLUDE_DIR})
set_target_properties(spool_data_objects PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
# The loops over pixels are left to the compiler to vectorise. Nothing reads the floating-point flags.
target_compile_options(spool_data_objects PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3 -fno-trapping-math>)
spool_add_component(data ${spool_data_libraries} fmt::fmt)
