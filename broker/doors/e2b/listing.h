/* listing.h: GET /sandboxes, with its filters and pages. */
#pragma once

struct visit;

void listing_handle(struct visit *visit);
