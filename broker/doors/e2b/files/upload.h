/* upload.h: POST /files. A raw or multipart body, perhaps gzipped, becomes one write_file call for each file. */
#pragma once

struct visit;

void upload_handle(struct visit *visit);
