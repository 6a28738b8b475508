# Installs Spool, moves the prefix, and watches what the dynamic loader loads from there.
set(work ${BUILD}/tests/devices/cuda/prefixes)
file(REMOVE_RECURSE ${work})
foreach(component IN ITEMS core cuda)
  execute_process(COMMAND_ERROR_IS_FATAL ANY OUTPUT_QUIET
    COMMAND ${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/first --component ${component})
endforeach()
file(RENAME ${work}/first ${work}/moved)
file(GLOB_RECURSE module ${work}/moved/libspool_cuda.so)
cmake_path(GET module PARENT_PATH folder)

function(run_traced)
  execute_process(OUTPUT_VARIABLE output ERROR_VARIABLE output
    COMMAND ${CMAKE_COMMAND} -E env LD_DEBUG=files LD_PRELOAD=${folder}/libspool.so ${ARGN})
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect text)
  string(FIND "${output}" "${text}" position)
  if(position EQUAL -1)
    message(FATAL_ERROR "'${text}' is missing from:\n${output}")
  endif()
endfunction()

run_traced(${RUN_CASES} ${CMAKE_CURRENT_LIST_DIR}/../../cases/xla_conv2d.jsonl)
expect(" 0 failed")
if(output MATCHES "libspool_cuda|libcublas|libcudnn|libcudart")
  message(FATAL_ERROR "A program that used only the CPU loaded ${CMAKE_MATCH_0}")
endif()

run_traced(${WITH_GPU} ${CMAKE_COMMAND} -E true)
expect("calling init: ${module}")

file(REMOVE ${module})
run_traced(${WITH_GPU} ${CMAKE_COMMAND} -E true)
expect("the CUDA module is missing")
file(REMOVE_RECURSE ${work})
