#ifndef NORMRUN_EXPORT_H
#define NORMRUN_EXPORT_H

#define NORMRUN_API __attribute__((visibility("default")))

#endif
