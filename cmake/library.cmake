set(spool_modules core devices autograd ops io graph nn)

# The sources that one unity build takes: a module's, or those of one folder of devices/.
function(spool_sources_of folder result)
  set(glob GLOB_RECURSE)
  if(folder MATCHES ^devices)
    set(glob GLOB)
  endif()
  file(${glob} ${result} CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  return(PROPAGATE ${result})
endfunction()

# Tests link these objects directly, which lets them reach hidden symbols.
add_library(spool_objects OBJECT)
foreach(folder IN LISTS spool_modules ITEMS devices/portable devices/cpu)
  spool_sources_of(${folder} sources)
  target_sources(spool_objects PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()

# A SIMD source includes itself once for each instruction set, so it cannot join a unity build.
file(GLOB simd_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/devices/cpu/*/*.cpp)
target_sources(spool_objects PRIVATE ${simd_sources})
set_source_files_properties(${simd_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

list(TRANSFORM spool_modules REPLACE "(.+)" "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/\\1/include>"
  OUTPUT_VARIABLE spool_include_dirs)
set(spool_private_libraries
  TBB::tbb hwy::hwy fmt::fmt ZLIB::ZLIB spool::libzip Threads::Threads ${CMAKE_DL_LIBS})

spool_compile_options(spool_objects)
target_compile_features(spool_objects PUBLIC cxx_std_20)
target_include_directories(spool_objects PUBLIC ${spool_include_dirs} ${PROJECT_SOURCE_DIR})
target_include_directories(spool_objects SYSTEM PRIVATE ${spool_header_only_dirs})
target_link_libraries(spool_objects
  PUBLIC ${spool_private_libraries} PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json)
# Each further target costs build time. SSSE3 and SSE4 would serve only CPUs that lack AVX2, and
# SVE's vectors have no size, so they cannot form the arrays that register tiles are made of.
set(spool_simd_targets
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
target_compile_definitions(spool_objects PUBLIC ${spool_simd_targets})
# A parent project that sets no build type would otherwise get unoptimised kernels.
target_compile_options(spool_objects PRIVATE -fno-semantic-interposition $<$<CONFIG:>:-O2>)
set_target_properties(spool_objects PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD_MODE GROUP)
spool_hide_internals(spool_objects)

if(SPOOL_SHARED)
  add_library(spool SHARED $<TARGET_OBJECTS:spool_objects>)
  target_link_options(spool PRIVATE LINKER:-Bsymbolic-functions)
else()
  add_library(spool STATIC $<TARGET_OBJECTS:spool_objects>)
endif()
add_library(spool::spool ALIAS spool)
target_compile_features(spool PUBLIC cxx_std_20)
target_include_directories(spool PUBLIC ${spool_include_dirs})
target_link_libraries(spool PRIVATE ${spool_private_libraries})
set_target_properties(spool PROPERTIES
  LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# Makes the optional library spool::NAME of spool_NAME_objects, which tests link directly too. The
# other arguments are what it is built on.
function(spool_add_component name)
  set(objects spool_${name}_objects)
  set(headers ${PROJECT_SOURCE_DIR}/${name}/include)
  spool_compile_options(${objects})
  target_compile_features(${objects} PUBLIC cxx_std_20)
  target_include_directories(${objects}
    PUBLIC ${headers} PRIVATE ${spool_include_dirs} ${PROJECT_SOURCE_DIR})
  target_link_libraries(${objects} PUBLIC ${ARGN})
  set_target_properties(${objects} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  spool_hide_internals(${objects})

  if(SPOOL_SHARED)
    add_library(spool_${name} SHARED $<TARGET_OBJECTS:${objects}>)
  else()
    add_library(spool_${name} STATIC $<TARGET_OBJECTS:${objects}>)
  endif()
  add_library(spool::${name} ALIAS spool_${name})
  target_include_directories(spool_${name} PUBLIC $<BUILD_INTERFACE:${headers}>)
  target_link_libraries(spool_${name} PUBLIC spool PRIVATE ${ARGN})
  set_target_properties(spool_${name} PROPERTIES EXPORT_NAME ${name}
    LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endfunction()
