# Writes OUTPUT, a C++ file that holds the text of every header in FOLDER.
file(GLOB headers RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
set(entries "")
foreach(header IN LISTS headers)
  file(READ ${FOLDER}/${header} text)
  string(APPEND entries "      Header{\"${header}\", R\"normrun(${text})normrun\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include <array>

#include \"cuda/driver/toolchain.hpp\"

std::span<const normrun::cuda::Header> normrun::cuda::kernel_headers() {
  static constexpr std::array headers{
${entries}  };
  return headers;
}
")
